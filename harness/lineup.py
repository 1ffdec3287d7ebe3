"""The suite's data and models, opened and checked against each other before any long work."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

import torch

from harness.classifier import Classifier
from harness.data import Data
from harness.errors import InputError
from harness.models import BuiltModel, defense_traits, model_digest
from harness.options import Configured
from harness.progress import Progress
from harness.sampling import Sample, keep_classes, open_data
from harness.store import Store
from harness.suite import Suite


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

    def _open(self, source: Configured) -> None:
        selection = self.suite.selection
        everything, guessed_labels = open_data(source, selection)
        self.data = everything
        if selection.classes is not None:
            self.data = keep_classes(everything, selection.classes, renumber=True)
        self._build()
        if selection.classes is not None and self.classes > self.data.classes:
            # The models know more classes than were kept, so the labels stay their own.
            self.data = keep_classes(everything, selection.classes, renumber=False)
        if guessed_labels and self.classes not in (0, self.data.classes):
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
        self.is_open = self.classes > 0

    def _build(self) -> None:
        suite = self.suite
        for name, entry in suite.models.items():
            with suite.file.blame(*suite.origins["models", name]):
                if entry.builder:
                    self._built[name] = BuiltModel(
                        entry.builder, self.data, suite.seed, self.device
                    )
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
