"""The suite's data and models, opened and checked against each other before any long work."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from harness.components.progress import doing
from harness.data.class_names import Names, positions
from harness.data.resizing import Resize
from harness.data.sampling import Sample
from harness.data.sources import Sources, keep_classes, too_many_labels
from harness.data.splits import Data, Split
from harness.models.building import BuiltModel
from harness.models.class_order import names_from_models, output_order
from harness.models.classifier import Classifier
from harness.models.setup_check import require_fitting_head
from harness.models.subject import Subject
from harness.planning.assemblies import Assembly, assemblies, root_of
from harness.planning.families import built_model, left_on_disk, representatives, require_apart
from harness.records.errors import InputError
from harness.records.findings import Finding
from harness.suite.resolved import Suite

# The images on which a model is first tried are this many, spread over the test images.
EXAMPLES = 16


@dataclass(frozen=True)
class Experiment:
    """`subjects` are the entries with a builder. Any that had a problem is left out.

    Of a curve's checkpoints they hold only those in `representatives`.
    """

    suite: Suite
    device: torch.device
    sources: Sources
    data: Data
    sample: Sample
    classes: int
    subjects: Mapping[str, Subject]
    class_orders: Mapping[str, tuple[int, ...] | None]
    # Of each model. An output that only another entry of its network takes for "reject" is one.
    class_counts: Mapping[str, int]

    @property
    def class_names(self) -> list[str]:
        names = list(self.data.class_names or ())[: self.classes]
        first, count = self.suite.selection.first_label, max(self.class_counts.values())
        return names + [str(label + first) for label in range(len(names), count)]

    def assemblies(self, restore: ExitStack, *, calibrated: bool) -> dict[str, Assembly]:
        """The subjects' models as they are now: before training, untrained.

        Unless `calibrated`, `false_alarms` is only checked, which saves the passes for it.
        """
        orders, data = self.class_orders, self.data
        return assemblies(self.suite, self.subjects, orders, data, restore, calibrated=calibrated)

    def classifiers(self, restore: ExitStack, *, calibrated: bool = True) -> dict[str, Classifier]:
        """To check the suite with. One checkpoint stands in for the rest of its curve."""
        found = self.assemblies(restore, calibrated=calibrated)
        stand_ins = {name: name for name in self.suite.models} | representatives(self.suite)
        return {name: found[each].classifier for name, each in stand_ins.items() if each in found}

    def notices(self) -> Iterator[Finding]:
        for notice in self.sources.notices:
            yield Finding("", "", "left-out", "warning", notice)
        if len(self.sample) < (asked := self.suite.selection.samples or 0):
            message = (
                f"The suite asks for {asked:,} samples, and the data has only "
                f"{len(self.sample):,} test images. All of them are used."
            )
            yield Finding("", "", "fewer-images", "note", message)
        for name, count in self.class_counts.items():
            if count == self.data.classes + 1:
                message = (
                    f"'{name}' has {count} outputs, and the data has {count - 1} classes. An image "
                    f"that lands on the spare one counts as the attacker's success. "
                    + _hint(name, count)
                )
                yield Finding(name, "", "spare-output", "warning", message)


def _hint(model: str, outputs: int) -> str:
    line = f"reject: {{class: {outputs - 1}}}"
    return f"If the last output of '{model}' means that it gives no answer, add `{line}` to it."


def open_experiment(suite: Suite, device: torch.device) -> Experiment | None:
    """None if the data or every model has a problem. Problems are noted in the suite's file."""
    everything = None
    with suite.file.blame("data"):
        if suite.source:
            with doing("Opening the data"):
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
    require_apart(suite, built)
    with doing("Reading what the models hold"):
        subjects = {name: Subject(each, examples, device) for name, each in built.items()}
    if not (counts := _class_counts(suite, subjects, data, examples[:1].to(device))):
        return None
    subjects = {name: each for name, each in subjects.items() if name in counts}
    classes = _common_count(suite, subjects, counts)
    if selection.classes is not None and classes > data.classes:
        # The models know more classes than were kept, so the labels stay their own.
        data = keep_classes(everything, selection.classes, renumber=False)
    if sources.found_names and not names and classes != data.classes:
        raise InputError(
            f"the folders name {data.classes} classes and the models have {classes}, "
            "so the labels would shift. List the models' classes in order in data.class_names"
            + f". {_hint(next(iter(counts)), classes)}"
            * (classes == data.classes + 1)
        )
    if classes <= data.test.labels.max():
        raise too_many_labels(data.test, classes, "outputs", selection)
    full_names, found = names if selection.classes is None else None, sources.found_names
    orders = _class_orders(suite, built, full_names or data.class_names, classes)
    is_renumbered = found and full_names and len(found) == len(full_names)
    data_order = positions(found or (), full_names or ()) if is_renumbered else None
    sample = Sample(data.test, selection, suite.seed, data_order)
    data = replace(data, attacked=tuple(sample.indices.tolist()))
    return Experiment(suite, device, sources, data, sample, classes, subjects, orders, counts)


def _check_weights_without_data(suite: Suite) -> None:
    """So that one pass lists the models' own problems too."""
    stand_in = Data(Split(np.zeros((1, 3, 32, 32), np.uint8), [1]))
    later = left_on_disk(suite)
    for name, entry in suite.models.items():
        with suite.blame("models", name):
            try:
                if entry.builder and name not in later and "factory" in dict(entry.builder.options):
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
    later = left_on_disk(suite)
    for name, entry in suite.models.items():
        with suite.blame("models", name):
            if entry.builder and name not in later and (name not in built or built[name].model.fit):
                built[name] = built_model(suite, name, data)
    return data, built


def _size_from_models(built: Mapping[str, BuiltModel]) -> Resize | None:
    """That of the named model with the largest input, and on a tie the first by name."""
    wishes = [
        (-math.prod(size.size), each.model.published_name, repr(size), size)
        for each in built.values()
        if (size := each.image_size)
    ]
    return min(wishes, key=lambda wish: wish[:3])[3] if wishes else None


def _class_counts(
    suite: Suite, subjects: Mapping[str, Subject], data: Data, image: Tensor
) -> dict[str, int]:
    """Of the models that work."""
    counts = {}
    with ExitStack() as restore:
        for name, assembly in assemblies(suite, subjects, {}, None, restore).items():
            with suite.blame("models", name):
                model, built = assembly.classifier, subjects[root_of(suite, name)].built
                width = data.classes + (built.reject_output is not None)
                if name in subjects and built.setup.check_setup and model.width != width:
                    require_fitting_head(model.module, image.repeat(2, 1, 1, 1), width)
                if model.rejects and model.classes <= (last := data.test.labels.max()):
                    raise InputError(
                        f"the data has labels up to {last}, so each of the model's {model.width} "
                        "outputs is a class. To reject needs one more",
                        option="reject",
                    )
                counts[name] = model.classes
    return counts


def _common_count(suite: Suite, subjects: Mapping[str, Subject], counts: Mapping[str, int]) -> int:
    """All models must have as many classes, apart from an output that means "reject"."""
    classes = dict(counts)
    for name in counts:
        if (subject := subjects.get(root_of(suite, name))) and subject.reject_place is not None:
            classes[name] = subject.stack(()).profile.classes - 1
    first = next(iter(classes))
    for name, count in classes.items():
        if count != classes[first]:
            message = f"it has {count} classes, where '{first}' has {classes[first]}"
            if abs(count - classes[first]) == 1:
                wider = max(name, first, key=classes.__getitem__)
                message += f". {_hint(wider, classes[wider])}"
            suite.file.complain(suite.origins["models", name], message)
    return classes[first]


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
