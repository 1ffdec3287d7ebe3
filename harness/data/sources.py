"""Opens the suite's data: its training source, its class order, its size and its classes."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from harness.components.configured import Configured
from harness.data.resizing import Resize
from harness.data.splits import Data, Dataset, Split
from harness.errors import InputError, unknown
from harness.suite.entries import Selection

Names = tuple[str, ...]


class Sources:
    def __init__(self, source: Configured, selection: Selection) -> None:
        self._selection = selection
        self._testing = self._training = _read_once(source)
        if selection.train:
            other = _read_once(selection.train)
            self._training = replace(other, train=other.train or other.test)
            if not other.train and other.test().fingerprint == self._testing.test().fingerprint:
                raise InputError("these are the test images; expected other ones", option="train")
        self.order_is_guessed = False

    def data(self, model_names: Names | None = None, model_size: Resize | None = None) -> Data:
        """The data with all its classes. The suite's own names and size win over a model's."""
        size, testing, training = self._selection.size, self._testing, self._training
        resize = model_size or testing.default_size
        if size:
            resize = Resize((size, size) if isinstance(size, int) else size)
        names, shown = self._class_order(model_names)

        def read(dataset: Dataset, raw: Callable[[], Split]) -> Split:
            split = raw().resized(resize) if resize else raw()
            if not (dataset.labelled_by_name and dataset.class_names and names):
                return split
            return split.relabelled(np.array(_positions(dataset.class_names, names)))

        test, train = read(testing, testing.test), training.train
        if shown and test.labels.max() >= len(shown):
            raise InputError(f"found the label {test.labels.max()} and {len(shown)} class names")
        return Data(test, (lambda: read(training, train)) if train else None, shown, resize)

    def _class_order(self, model_names: Names | None) -> tuple[Names | None, Names | None]:
        """The names that folders are matched against, and the names to show."""
        named = [each for each in (self._training, self._testing) if each.class_names]
        certain = [each.class_names for each in named if not each.labelled_by_name]
        self.order_is_guessed = False
        if names := self._selection.class_names or next(iter(certain), None):
            return names, names
        found = named[0].class_names if named else None
        if model_names and not (found and _only_count_matches(found, model_names)):
            return model_names, tuple(name.partition(",")[0] for name in model_names)
        self.order_is_guessed = self._testing.labelled_by_name
        return found, found


def _read_once(source: Configured) -> Dataset:
    dataset: Dataset = source.make(Dataset)
    train = cache(dataset.train) if dataset.train else None
    return replace(dataset, test=cache(dataset.test), train=train)


def _plain(name: str) -> str:
    return name.strip().casefold().replace("_", " ")


def _aliases(names: Names) -> dict[str, set[int]]:
    aliases = defaultdict(set)
    for label, name in enumerate(names):
        for alias in name.split(","):
            aliases[_plain(alias)].add(label)
    return aliases | {name: {label} for label, name in enumerate(names) if names.count(name) == 1}


def _only_count_matches(found: Names, model_names: Names) -> bool:
    """Whether the folders are as many as the model's classes, and share no name with them."""
    return len(found) == len(model_names) and not set(map(_plain, found)) & set(
        _aliases(model_names)
    )


def _positions(found: Names, names: Names) -> list[int]:
    aliases = _aliases(names)
    found = tuple(name if name in aliases else _plain(name) for name in found)
    for name in found:
        if name not in aliases:
            raise InputError(unknown("class", name, aliases), option="class_names")
        if len(aliases[name]) > 1:
            raise InputError(f"'{name}' could be any of the classes {sorted(aliases[name])}")
    return [min(aliases[name]) for name in found]


def keep_classes(data: Data, wanted: Any, *, renumber: bool) -> Data:
    kept = _class_list(data, wanted)
    new_labels = np.full(data.classes, -1)
    new_labels[kept] = np.arange(len(kept)) if renumber else kept
    names = data.class_names or tuple(map(str, range(data.classes)))
    test = data.test.relabelled(new_labels)
    if not len(test):
        raise InputError("no test image belongs to these classes", option="classes")
    return replace(
        data,
        test=test,
        read_train=(lambda: data.train.relabelled(new_labels)) if data.has_train else None,
        class_names=tuple(names[label] for label in kept) if renumber else data.class_names,
    )


def _class_list(data: Data, wanted: Any) -> list[int]:
    largest = wanted.get("largest") if isinstance(wanted, Mapping) and len(wanted) == 1 else None
    if isinstance(largest, int) and 0 < largest <= data.classes:
        sizes = np.bincount((data.train if data.has_train else data.test).labels, None, largest)
        return sorted(np.argsort(-sizes, kind="stable")[:largest].tolist())
    if not isinstance(wanted, list | tuple) or not wanted:
        raise InputError(
            f"expected a list of classes, or {{largest: N}} with N up to {data.classes}, "
            f"found {wanted!r}",
            option="classes",
        )
    labels = {str(label): label for label in range(data.classes)}
    labels |= {name: label for label, name in enumerate(data.class_names or ())}
    for name in wanted:
        if str(name) not in labels:
            raise InputError(unknown("class", name, labels), option="classes")
    return list(dict.fromkeys(labels[str(name)] for name in wanted))
