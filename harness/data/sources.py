"""Opens the suite's data: its training source, its class order, its size and its classes."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from harness.components.configured import Configured
from harness.data.class_names import Names, are_numbers, counted_from, positions
from harness.data.resizing import Resize
from harness.data.selection import Selection, height_and_width
from harness.data.splits import Data, Dataset, Split
from harness.records.errors import InputError, unknown


class Sources:
    """`stated_names` are the classes in the order that the suite or a source states.

    Failing that, `found_names` are those of the folders or the label table, sorted.
    """

    def __init__(self, source: Configured, selection: Selection) -> None:
        self.selection = selection
        self._testing = self._training = _read_once(source)
        self.notices = self._testing.notices
        if selection.train:
            other = _read_once(selection.train)
            self.notices += tuple(each for each in other.notices if each not in self.notices)
            self._training = replace(other, train=other.train or other.test)
            if not other.train and other.test().fingerprint == self._testing.test().fingerprint:
                raise InputError("these are the test images; expected other ones", option="train")
        if selection.first_label and self._testing.labelled_by_name:
            raise InputError("the labels are names, which have no first", option="first_label")

    def but(self, **keys: Any) -> "Sources":
        """The same files, read once, with other keys of `data`."""
        other = copy(self)
        other.selection = self.selection.model_copy(update=keys)
        return other

    @property
    def reading(self) -> tuple[object, ...]:
        """All that decides how the labels are read."""
        read = self.selection.first_label, self.selection.classes, self._testing.labelled_by_number
        return self.stated_names, self.found_names, *read

    @property
    def stated_names(self) -> Names | None:
        return self.selection.class_names or self._own_names(by_name=False)

    @property
    def found_names(self) -> Names | None:
        return None if self.stated_names else self._own_names(by_name=True)

    def _own_names(self, *, by_name: bool) -> Names | None:
        named = (each for each in (self._training, self._testing) if each.class_names)
        return next((each.class_names for each in named if each.labelled_by_name == by_name), None)

    @property
    def own_size(self) -> tuple[int, ...]:
        """The height and width of the first image, where no model asks for another."""
        return self.data().shape[1:]

    def data(self, model_names: Names | None = None, model_size: Resize | None = None) -> Data:
        """The data with all its classes. The suite's own names and size win over a model's."""
        size, testing, training = self.selection.size, self._testing, self._training
        resize = Resize(height_and_width(size)) if size else model_size or testing.default_size
        names = shown = self.stated_names or model_names or self.found_names
        if names and names is model_names:
            shown = tuple(name.partition(",")[0] for name in names)

        def read(dataset: Dataset, raw: Callable[[], Split]) -> Split:
            split = raw().resized(resize) if resize else raw()
            return split.relabelled(self._new_labels(dataset, split, names))

        test, train = read(testing, testing.test), training.train
        if shown and test.labels.max() >= len(shown):
            raise too_many_labels(test, len(shown), "class names", self.selection)
        return Data(test, (lambda: read(training, train)) if train else None, shown, resize)

    def _new_labels(self, dataset: Dataset, split: Split, names: Names | None) -> Any:
        if dataset.labelled_by_name and dataset.class_names and names:
            return np.array(positions(dataset.class_names, names))
        first, present = self.selection.first_label, np.unique(split.labels).tolist()
        if present and present[0] < first:
            raise InputError(f"found the label {present[0]}, below {first}", option="first_label")
        new_labels = np.arange(max(present, default=0) + 1) - first
        if dataset.labelled_by_number and names and are_numbers(names):
            # The names are the labels as written, unless they count the classes from 0.
            offset = first if counted_from(names) == 0 else 0
            places = {int(name) + offset: place for place, name in enumerate(names)}
            if places.keys() >= set(present):
                new_labels[present] = [places[each] for each in present]
        return new_labels


def too_many_labels(test: Split, count: int, counted: str, selection: Selection) -> InputError:
    """Says how labels that the models have no class for may have come about."""
    present = np.unique(test.labels) + selection.first_label
    low, high = int(present[0]), int(present[-1])
    message = f"found the label {high}, but the models have only {count} {counted}"
    if low >= 1 and high == count:
        return InputError(
            f"{message}. The labels seem to count from 1. If so, add this to `data`:\n"
            "    first_label: 1"
        )
    if len(present) == count:
        return InputError(
            f"{message}. If the labels are the names of folders or cells, list them in the "
            f"models' order in `data`:\n    class_names: {present.tolist()}"
        )
    return InputError(f"{message}, for the classes 0 to {count - 1}")


def _read_once(source: Configured) -> Dataset:
    dataset: Dataset = source.make(Dataset)
    train = cache(dataset.train) if dataset.train else None
    return replace(dataset, test=cache(dataset.test), train=train)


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
