"""The suite's data and models, opened and checked against each other before any long work."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from harness.components.configured import Configured
from harness.data.class_names import Names, positions
from harness.data.resizing import Resize
from harness.data.sampling import Sample
from harness.data.sources import Sources, keep_classes, too_many_labels
from harness.data.splits import Data, Split
from harness.models.building import BuiltModel
from harness.models.class_order import names_from_models, output_order
from harness.models.classifier import Classifier
from harness.models.keys import model_key
from harness.models.setup_check import require_fitting_head
from harness.models.subject import Subject
from harness.records.errors import InputError
from harness.records.findings import Finding
from harness.storage.contents import Contents
from harness.storage.store import Store
from harness.suite.resolved import Suite

# The images on which a model is first tried are this many, spread over the test images.
EXAMPLES = 16


@dataclass(frozen=True, eq=False)
class KeyedModel:
    """A model as the suite names it, ready for attacks."""

    name: str
    classifier: Classifier
    defenses: tuple[Configured, ...]
    contents: Contents
    precision: str

    @property
    def fingerprint(self) -> str:
        return self.contents.digest


@dataclass(frozen=True)
class Experiment:
    """`subjects` are the entries with a builder. Any that had a problem is left out."""

    suite: Suite
    device: torch.device
    sources: Sources
    data: Data
    sample: Sample
    classes: int
    subjects: Mapping[str, Subject]
    class_orders: Mapping[str, tuple[int, ...] | None]

    @property
    def class_names(self) -> list[str]:
        names = list(self.data.class_names or ())[: self.classes]
        first = self.suite.selection.first_label
        return names + [str(label + first) for label in range(len(names), self.classes)]

    def classifiers(self, restore: ExitStack) -> dict[str, Classifier]:
        """The models as they are now: before training, untrained."""
        return _classifiers(self.suite, self.subjects, self.class_orders, restore)

    def keyed_models(self, store: Store, restore: ExitStack) -> dict[str, KeyedModel]:
        found = {}
        for name, model in self.classifiers(restore).items():
            root, defenses = _stack(self.suite, name)
            stack = self.subjects[root].stack(defenses)
            precision = "float32" if stack.dtype else "its own"
            contents = model_key(stack, model.profile, store)
            found[name] = KeyedModel(name, model, defenses, contents, precision)
        self.suite.file.stop_on_problems()
        return found

    def notices(self) -> Iterator[Finding]:
        for notice in self.sources.notices:
            yield Finding("", "", "left-out", "warning", notice)
        if len(self.sample) < (asked := self.suite.selection.samples or 0):
            message = (
                f"The suite asks for {asked:,} samples, and the data has only "
                f"{len(self.sample):,} test images. All of them are used."
            )
            yield Finding("", "", "fewer-images", "note", message)


def open_experiment(suite: Suite, device: torch.device) -> Experiment | None:
    """None if the data or every model has a problem. Problems are noted in the suite's file."""
    everything = None
    with suite.file.blame("data"):
        if suite.source:
            sources = Sources(suite.source, suite.selection)
            return _opened(suite, device, sources, everything := sources.data())
    if everything is None:
        _check_weights_without_data(suite)
    return None


def _opened(
    suite: Suite, device: torch.device, sources: Sources, everything: Data
) -> Experiment | None:
    selection = suite.selection
    data, built = _built_on(everything, suite, {})
    names = names_from_models(sources, [each.class_names for each in built.values()])
    if (size := _size_from_models(built)) or names:
        data, built = _built_on(everything := sources.data(names, size), suite, built)
    # Not taken from the sample, so that a model's key does not depend on `samples`.
    examples = data.test.take(slice(None, None, 1 + len(data.test) // EXAMPLES))
    subjects = {name: Subject(each, examples, suite.seed, device) for name, each in built.items()}
    if not (classes := _class_count(suite, subjects, data, examples[:1].to(device))):
        return None
    if selection.classes is not None and classes > data.classes:
        # The models know more classes than were kept, so the labels stay their own.
        data = keep_classes(everything, selection.classes, renumber=False)
    if sources.found_names and not names and classes != data.classes:
        raise InputError(
            f"the folders name {data.classes} classes and the models have {classes}, "
            "so the labels would shift. List the models' classes in order in data.class_names"
        )
    if classes <= data.test.labels.max():
        raise too_many_labels(data.test, classes, "outputs", selection)
    full_names, found = names if selection.classes is None else None, sources.found_names
    orders = _class_orders(suite, built, full_names or data.class_names, classes)
    is_renumbered = found and full_names and len(found) == len(full_names)
    data_order = positions(found or (), full_names or ()) if is_renumbered else None
    sample = Sample(data.test, selection, suite.seed, data_order)
    data = replace(data, attacked=tuple(sample.indices.tolist()))
    return Experiment(suite, device, sources, data, sample, classes, subjects, orders)


def _check_weights_without_data(suite: Suite) -> None:
    """So that one pass lists the models' own problems too."""
    stand_in = Data(Split(np.zeros((1, 3, 32, 32), np.uint8), [1]))
    for name, entry in suite.models.items():
        with suite.blame("models", name):
            try:
                if entry.builder and "factory" in dict(entry.builder.options):
                    entry.builder.make(object, stand_in)
            except InputError as error:
                if error.key in (("weights",), ("weights_key",), ("factory",)):
                    raise


def _built_on(
    everything: Data, suite: Suite, earlier: Mapping[str, BuiltModel]
) -> tuple[Data, dict[str, BuiltModel]]:
    """The kept classes, and the models for them. A pretrained one that exists already is kept."""
    wanted, built = suite.selection.classes, dict(earlier)
    data = everything if wanted is None else keep_classes(everything, wanted, renumber=True)
    for name, entry in suite.models.items():
        with suite.blame("models", name):
            if entry.builder and (name not in built or built[name].model.fit):
                built[name] = BuiltModel.of(entry.builder, entry.setup, data, suite.seed)
    return data, built


def _size_from_models(built: Mapping[str, BuiltModel]) -> Resize | None:
    """That of the named model with the largest input, and on a tie the first by name."""
    wishes = [
        (-math.prod(size.size), each.model.published_name, repr(size), size)
        for each in built.values()
        if (size := each.image_size)
    ]
    return min(wishes, key=lambda wish: wish[:3])[3] if wishes else None


def _class_count(suite: Suite, subjects: Mapping[str, Subject], data: Data, image: Tensor) -> int:
    """That of the models, which must all have the same, or 0 if none works."""
    counts = {}
    with ExitStack() as restore:
        for name, model in _classifiers(suite, subjects, {}, restore).items():
            with suite.blame("models", name):
                is_checked = name in subjects and subjects[name].built.setup.check_setup
                if is_checked and model.classes != data.classes:
                    require_fitting_head(model.module, image.repeat(2, 1, 1, 1), data.classes)
                counts[name] = model.classes
    first = next(iter(counts), "")
    for name, count in counts.items():
        if count != counts[first]:
            message = f"it has {count} classes, where '{first}' has {counts[first]}"
            suite.file.complain(suite.origins["models", name], message)
    return counts.get(first, 0)


def _class_orders(
    suite: Suite, built: Mapping[str, BuiltModel], names: Names | None, classes: int
) -> dict[str, tuple[int, ...] | None]:
    orders, first_label = {}, suite.selection.first_label
    for name, each in built.items():
        with suite.blame("models", name):
            own, is_stated = each.class_names, bool(each.setup.class_names)
            if own and is_stated and len(own) != classes:
                message = f"found {len(own)} names for {classes} outputs"
                raise InputError(message, option="class_names")
            if own and len(own) == classes and not each.model.fit:
                orders[name] = output_order(own, names, first_label, is_stated=is_stated)
    return orders


def _stack(suite: Suite, name: str) -> tuple[str, tuple[Configured, ...]]:
    """The entry that builds this model, and its defenses in the order that images meet them."""
    layers = suite.models[name].layers
    root, inner = (name, ()) if layers.base is None else _stack(suite, layers.base)
    return root, layers.defenses + inner


def _classifiers(
    suite: Suite,
    subjects: Mapping[str, Subject],
    orders: Mapping[str, tuple[int, ...] | None],
    restore: ExitStack,
) -> dict[str, Classifier]:
    found = {}
    for name in suite.models:
        root, defenses = _stack(suite, name)
        with suite.blame("models", name):
            if root in subjects:
                found[name] = subjects[root].classifier(defenses, restore, orders.get(root))
    return found
