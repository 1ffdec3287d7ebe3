"""Keeps a curve's checkpoints on disk, and one of them at a time in memory."""

import gc
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from torch import Tensor

from harness.components.progress import doing
from harness.data.class_names import Names
from harness.data.splits import Data
from harness.models.classifier import Classifier
from harness.models.subject import Subject
from harness.planning.assemblies import Order, assembled, root_of
from harness.planning.experiment import Experiment
from harness.planning.families import built_model, checkpoint_of, representatives
from harness.planning.keyed_models import KeyedModel
from harness.records.errors import InputError
from harness.storage.store import Store


class _Template(NamedTuple):
    """What the checks settled for a curve, which each of its checkpoints must fit."""

    data: Data
    examples: Tensor
    order: Order
    outputs: int
    class_names: Names | None


def without_checkpoints(experiment: Experiment) -> Experiment:
    suite, subjects = experiment.suite, experiment.subjects
    held = {name: each for name, each in subjects.items() if not checkpoint_of(suite, name)}
    return replace(experiment, subjects=held)


class Shelf:
    def __init__(self, experiment: Experiment, store: Store) -> None:
        self._suite, self._data, self._device = experiment.suite, experiment.data, experiment.device
        self._store, self._representatives = store, representatives(experiment.suite)
        self._templates = {
            name: _Template(
                subject.built.data,
                subject.examples,
                experiment.class_orders.get(name),
                subject.stack(()).profile.classes,
                subject.built.class_names,
            )
            for name, subject in experiment.subjects.items()
            if name in self._representatives
        }
        # The models on each checkpoint, and what their keys were when the run was planned.
        self._users: dict[str, list[str]] = {}
        for name in self._representatives:
            self._users.setdefault(root_of(self._suite, name), []).append(name)
        self._planned: dict[str, str] = {}
        self._held: dict[str, KeyedModel] = {}
        self._restore = ExitStack()

    def keyed_models(self) -> dict[str, KeyedModel]:
        """Loads each checkpoint in turn. Problems are noted in the suite's file."""
        found = {}
        with doing("Reading the checkpoints", ["checkpoint"] * len(self._users)) as reading:
            for checkpoint, names in self._users.items():
                with self._suite.blame("models", checkpoint):
                    self._take(checkpoint)
                    for name in names:
                        load = partial(self._classifier, name, checkpoint)
                        curve = self._suite.models[name].layers.member.curve
                        found[name] = replace(
                            self._held[name], load=load, checkpoint=checkpoint, curve=curve
                        )
                reading.advance()
        self._planned = {n: m.fingerprint for n, m in found.items() if not m.contents.unseen}
        return found

    @contextmanager
    def stand_ins(self, models: Mapping[str, KeyedModel]) -> Iterator[Mapping[str, Classifier]]:
        """The models for planning, where a checkpoint has the weights of its representative."""
        found: dict[str, Classifier] = {}
        with ExitStack() as restore:
            restore.callback(found.clear)
            missing = set(self._representatives.values()) - self._held.keys()
            opened = dict(self._held)
            for checkpoint in {root_of(self._suite, name) for name in missing}:
                opened |= self._opened(checkpoint, restore)
            for name, model in models.items():
                last = opened.get(self._representatives.get(name, ""))
                found[name] = last.classifier.but(profile=model.profile) if last else model.load()
            yield found

    def close(self) -> None:
        networks = [weakref.ref(each.classifier.network) for each in self._held.values()]
        self._held = {}
        self._restore.close()
        if any(each() is not None for each in networks):  # Only the collector frees a cycle.
            gc.collect()

    def _classifier(self, name: str, checkpoint: str) -> Classifier:
        if name not in self._held:
            self._take(checkpoint)
        model = self._held[name]
        if self._planned.get(name, model.fingerprint) != model.fingerprint:
            raise InputError("its checkpoint or its code changed during the run")
        return model.classifier

    def _take(self, checkpoint: str) -> None:
        self.close()
        self._held = self._opened(checkpoint, self._restore)

    def _opened(self, checkpoint: str, restore: ExitStack) -> dict[str, KeyedModel]:
        suite, last = self._suite, self._representatives[checkpoint]
        data, examples, order, *classes = self._templates[last]
        subject = Subject(built_model(suite, checkpoint, data), examples, self._device)
        if [subject.stack(()).profile.classes, subject.built.class_names] != classes:
            raise InputError(f"'{checkpoint}' has other classes than '{last}'", option="weights")
        return {
            name: KeyedModel.of(
                name, assembled(suite, name, subject, order, self._data, restore, True), self._store
            )
            for name in self._users[checkpoint]
        }
