"""The suite's data and models, opened and checked against each other before any long work."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from harness.components.configured import Configured
from harness.data.sampling import Sample
from harness.data.sources import Sources, keep_classes
from harness.data.splits import Data, Split
from harness.errors import InputError
from harness.models.building import BuiltModel, model_digest
from harness.models.classifier import Classifier
from harness.models.declarations import defense_traits
from harness.progress import Progress
from harness.storage.store import Store
from harness.suite.resolved import Suite


@dataclass(frozen=True, eq=False)
class Contender:
    """A model as the suite names it."""

    name: str
    classifier: Classifier
    defenses: tuple[Configured, ...]
    fingerprint: str


class Lineup:
    """Notes its problems in the suite's file, and is whole only if there were none."""

    data: Data
    sample: Sample

    def __init__(self, suite: Suite, device: torch.device) -> None:
        self.suite, self.device = suite, device
        self._built: dict[str, BuiltModel] = {}
        self.classes, self.is_open = 0, False
        with suite.file.blame("data"):
            if suite.source is not None:
                self._open(suite.source)
        if not hasattr(self, "data"):
            self._check_weights_without_data()

    def _check_weights_without_data(self) -> None:
        """So that one pass lists the models' own problems too."""
        stand_in = Data(Split(np.zeros((1, 3, 32, 32), np.uint8), [1]))
        for name, entry in self.suite.models.items():
            with self.suite.file.blame(*self.suite.origins["models", name]):
                try:
                    if entry.builder and "factory" in dict(entry.builder.options):
                        entry.builder.make(object, stand_in)
                except InputError as error:
                    if error.key in (("weights",), ("factory",)):
                        raise

    def _open(self, source: Configured) -> None:
        selection = self.suite.selection
        sources = Sources(source, selection)
        everything = sources.data()
        self._build(everything)
        asked = [self._asked_by_models(what) for what in ("class_names", "image_size")]
        if any(asked):
            everything = sources.data(*asked)
            self._build(everything)
        self._count_classes()
        if selection.classes is not None and self.classes > self.data.classes:
            # The models know more classes than were kept, so the labels stay their own.
            self.data = keep_classes(everything, selection.classes, renumber=False)
        if sources.order_is_guessed and self.classes not in (0, self.data.classes):
            raise InputError(
                f"the folders name {self.data.classes} classes and the models have {self.classes}, "
                "so the labels would shift. List the models' classes in order in data.class_names"
            )
        if 0 < self.classes <= self.data.test.labels.max():
            raise InputError(
                f"found the label {self.data.test.labels.max()}, but the models have only "
                f"{self.classes} outputs, for the classes 0 to {self.classes - 1}"
            )
        self.sample = Sample(self.data.test, selection, self.suite.seed)
        self.data = replace(self.data, attacked=tuple(self.sample.indices.tolist()))
        self.is_open = self.classes > 0

    def _build(self, everything: Data) -> None:
        """Builds the models for this data. A pretrained one that exists already is kept."""
        suite, wanted = self.suite, self.suite.selection.classes
        self.data = (
            everything if wanted is None else keep_classes(everything, wanted, renumber=True)
        )
        for name, entry in suite.models.items():
            with suite.file.blame(*suite.origins["models", name]):
                if entry.builder and (name not in self._built or self._built[name].model.fit):
                    self._built[name] = BuiltModel(
                        entry.builder, self.data, suite.seed, self.device
                    )

    def _asked_by_models(self, what: str) -> Any:
        """All models see the same images, so where they differ, the first one's wish holds."""
        wishes = (getattr(built.model, what) for built in self._built.values())
        return next(filter(None, wishes), None)

    def _count_classes(self) -> None:
        suite = self.suite
        with ExitStack() as loans:
            counts = {name: model.classes for name, model in self.classifiers(loans).items()}
        for name, count in counts.items():
            first = next(iter(counts))
            self.classes = counts[first]
            if count != self.classes:
                message = f"it has {count} classes, where '{first}' has {self.classes}"
                suite.file.complain(suite.origins["models", name], message)

    def _stack(self, name: str) -> tuple[str, tuple[Configured, ...]]:
        """The entry that builds this model, and its defenses in the order that images meet them."""
        layers = self.suite.models[name].layers
        root, inner = (name, ()) if layers.base is None else self._stack(layers.base)
        return root, layers.defenses + inner

    def classifiers(self, loans: ExitStack) -> dict[str, Classifier]:
        """The models that could be built, as they are now: before `train`, untrained."""
        # Not taken from the sample, so that a model's key does not depend on `samples`.
        examples = self.data.test.take(slice(None, None, 1 + len(self.data.test) // 16))
        found = {}
        for name in self.suite.models:
            root, defenses = self._stack(name)
            with self.suite.file.blame(*self.suite.origins["models", name]):
                if root in self._built:
                    model = self._built[root].classifier(defenses, examples, loans)
                    if any(defense_traits(each).random for each in defenses):
                        model = model.but(profile=replace(model.profile, random=True))
                    found[name] = model
        return found

    def recall_weights(self, store: Store) -> list[str]:
        """Loads the weights that are cached, and names the models that still need training."""
        return [name for name, built in self._built.items() if not built.recall_weights(store)]

    def training_gradients(self, name: str) -> int:
        return self._built[name].model.fit_gradients

    def train(self, store: Store, progress: Progress) -> None:
        for name, built in self._built.items():
            built.train(store, progress.about(name))

    def contenders(self, loans: ExitStack) -> dict[str, Contender]:
        found = {}
        for name, model in self.classifiers(loans).items():
            root, defenses = self._stack(name)
            components = [self._built[root].builder, *defenses]
            found[name] = Contender(name, model, defenses, model_digest(model, components))
        self.suite.file.stop_on_problems()
        return found

    @property
    def class_names(self) -> list[str]:
        names = list(self.data.class_names or ())[: self.classes]
        return names + [str(label) for label in range(len(names), self.classes)]
