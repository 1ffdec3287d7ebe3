"""Chooses the classes, the attacked images and their targets: the same for every model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.data import Data, Dataset, Split
from harness.errors import InputError, unknown
from harness.fingerprint import digest
from harness.options import Configured
from harness.seeds import derive_seed
from harness.suite import Selection

CHUNK_IMAGES = 256
CHUNK_VALUES = 2**24


def open_data(source: Configured, selection: Selection) -> tuple[Data, bool]:
    """The data with all its classes, and whether its labels were guessed from sorted names."""
    dataset: Dataset = source()
    training: Dataset = selection.train() if selection.train else dataset
    known = [each for each in (training, dataset) if each.class_names]
    certain = [each for each in known if not each.labelled_by_name]
    names = selection.class_names or next((each.class_names for each in certain + known), None)
    read_train = (training.train or training.test) if selection.train else dataset.train
    data = Data(
        _in_order(dataset, dataset.test, names)(),
        _in_order(training, read_train, names) if read_train else None,
        names,
    )
    if names and data.test.labels.max() >= len(names):
        raise InputError(f"found the label {data.test.labels.max()} and {len(names)} class names")
    if selection.train and not training.train and data.train.fingerprint == data.test.fingerprint:
        raise InputError("these are the test images; expected other ones", option="train")
    return data, dataset.labelled_by_name and not (selection.class_names or certain)


def _in_order(
    dataset: Dataset, read: Callable[[], Split], names: tuple[str, ...] | None
) -> Callable[[], Split]:
    if not (dataset.labelled_by_name and dataset.class_names and names):
        return cache(read)
    for name in dataset.class_names:
        if name not in names:
            raise InputError(unknown("class", name, names), option="class_names")
    new_labels = np.array([names.index(name) for name in dataset.class_names])
    return cache(lambda: read().relabelled(new_labels))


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


@dataclass(frozen=True, eq=False)
class Chunk:
    """A fixed run of the attacked images. `indices` point into the test split."""

    start: int
    indices: NDArray[np.int64]
    labels: NDArray[np.int64]
    fingerprint: str


class Sample:
    """The attacked images, in an order that a larger `samples` only extends."""

    def __init__(self, test: Split, selection: Selection, seed: int) -> None:
        self.test, self._seed = test, seed
        order = np.arange(len(test))
        if selection.select == "random":
            order = np.random.default_rng(derive_seed(seed, "sample")).permutation(order)
        self.indices = order[: selection.samples]
        self.labels = test.labels[self.indices]
        size = CHUNK_IMAGES
        while size > 1 and size * np.prod(test.shape) > CHUNK_VALUES:
            size //= 2
        self.chunks = [self._chunk(start, size) for start in range(0, len(self), size)]

    def __len__(self) -> int:
        return len(self.indices)

    def _chunk(self, start: int, size: int) -> Chunk:
        indices, labels = self.indices[start : start + size], self.labels[start : start + size]
        return Chunk(start, indices, labels, digest(start, self.test.take(indices).numpy(), labels))

    def targets(self, rule: str, classes: int) -> NDArray[np.int64]:
        """A wrong class for each image, which depends on the image and not on the sample."""
        offsets = np.ones(len(self), np.int64)
        if rule == "random":
            generator = np.random.default_rng(derive_seed(self._seed, "targets"))
            offsets = generator.integers(1, classes, len(self.test))[self.indices]
        return (self.labels + offsets) % classes
