"""Chooses the attacked images and their targets: the same for every model and attack."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.data.selection import Selection
from harness.data.splits import Split
from harness.storage.fingerprint import digest
from harness.storage.seeds import derive_seed

CHUNK_IMAGES = 256
CHUNK_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class Chunk:
    """A fixed run of the attacked images. `indices` point into the test split."""

    start: int
    indices: NDArray[np.int64]
    labels: NDArray[np.int64]
    fingerprint: str

    def __len__(self) -> int:
        return len(self.indices)


class Sample:
    """The attacked images, in an order that a larger `samples` only extends.

    Where a model numbered the classes, `data_order` has their labels in the data's own order.
    Targets go by that, so that they are the same whatever models a suite has.
    """

    def __init__(
        self, test: Split, selection: Selection, seed: int, data_order: list[int] | None = None
    ) -> None:
        self.test, self._seed, self._data_order = test, seed, data_order
        order = np.arange(len(test))
        if selection.select == "random":
            order = np.random.default_rng(derive_seed(seed, "sample")).permutation(order)
        self.indices = order[: selection.samples]
        self.labels = test.labels[self.indices]
        size = CHUNK_IMAGES
        while size > 1 and size * np.prod(test.shape) > CHUNK_VALUES:
            size //= 2
        read = [self._read(start, size) for start in range(0, len(self), size)]
        self.chunks = [chunk for chunk, _ in read]
        self.image_ids = [each for _, ids in read for each in ids]

    def __len__(self) -> int:
        return len(self.indices)

    def _read(self, start: int, size: int) -> tuple[Chunk, list[int]]:
        indices, labels = self.indices[start : start + size], self.labels[start : start + size]
        images, ids = self.test.take_with_ids(indices)
        return Chunk(start, indices, labels, digest(start, images.numpy(), labels)), ids

    def targets(self, rule: str, classes: int) -> NDArray[np.int64]:
        """A wrong class for each image, which depends on the image and not on the sample."""
        offsets = np.ones(len(self), np.int64)
        if rule == "random":
            generator = np.random.default_rng(derive_seed(self._seed, "targets"))
            offsets = generator.integers(1, classes, len(self.test))[self.indices]
        order = np.array(self._data_order or range(classes))
        targets: NDArray[np.int64] = order[(order.argsort()[self.labels] + offsets) % classes]
        return targets
