"""The clean images that a measure looks at, as one model sees them."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from harness import InputError, Split
from harness.search import Classifier, Steering, decide, derive_seed, seeded
from harness_susceptibility.neighbours import Neighbours, nearest_neighbours

PIXELS = "pixels"
MOST_VALUES = 2**28
VALUES_PER_READ = 2**22


class Survey:
    """A seeded sample of `size` images. Without a size: all, or as many as fit in 1 GiB."""

    def __init__(
        self,
        model: Classifier,
        splits: Sequence[Split],
        *,
        layer: str = PIXELS,
        size: int | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.layer, self.seed, self._splits = model, layer, seed, splits
        self._values = math.prod(splits[0].shape)
        if size is None:
            example = splits[0].take([0])
            features = example if layer == PIXELS else model.at(layer).predict(example)
            size = MOST_VALUES // max(self._values, features.numel())
        order = np.random.default_rng(seed).permutation(sum(map(len, splits)))
        self._chosen = np.sort(order[:size])
        self._neighbours: Neighbours | None = None

    def __len__(self) -> int:
        return len(self._chosen)

    @property
    def classes(self) -> int:
        return self.model.classes

    def images(self, rows: slice = slice(None)) -> Tensor:
        """Float32 NCHW pixels, on the model's device."""
        chosen, parts = self._chosen[rows], []
        for split in self._splits:
            if len(own := chosen[(chosen >= 0) & (chosen < len(split))]):
                parts.append(split.take(own))
            chosen = chosen - len(split)
        return torch.cat(parts).to(self.model.device)

    @cached_property
    def labels(self) -> NDArray[np.int64]:
        """The class that the model predicts for each image."""
        outputs = Steering(self.model, self.images(slice(8)), bfloat16=False)
        labels = self._for_each_image(lambda images: decide(outputs(images)))
        if (labels < 0).any():
            raise InputError(f"the model's output is NaN for {(labels < 0).sum()} clean images")
        return labels

    @cached_property
    def points(self) -> NDArray[np.float32]:
        """One row for each image: its pixels, or its features in the chosen layer."""
        if self.layer == PIXELS:
            return self._for_each_image(lambda images: images.flatten(1))
        points = self._for_each_image(self.model.at(self.layer).predict)
        if not np.isfinite(points).all():
            raise InputError(f"the layer '{self.layer}' gives NaN or infinite values")
        return points

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """The number of images in each class."""
        return np.bincount(self.labels, minlength=self.classes)

    def class_means(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Each class's mean of `values`, which has a row per image. NaN for an empty class."""
        members = sparse.eye_array(self.classes, format="csc")[:, self.labels]
        step = max(1, VALUES_PER_READ // values[0].size)  # The sums copy their input to float64.
        blocks = (slice(start, start + step) for start in range(0, len(self), step))
        sums = sum(members[:, rows] @ values[rows] for rows in blocks)
        return np.asarray(np.transpose(sums) / np.where(self.counts, self.counts, np.nan)).T

    def neighbours(self, count: int) -> Neighbours:
        """Each point's `count` nearest other points, or all if there are fewer. Exact, shared."""
        count = min(count, len(self) - 1)
        if self._neighbours is None or self._neighbours.indices.shape[1] < count:
            self._neighbours = nearest_neighbours(self.points, count, torch.get_num_threads())
        indices, squared_distances = self._neighbours
        return Neighbours(indices[:, :count], squared_distances[:, :count])

    def _for_each_image(self, function: Callable[[Tensor], Tensor]) -> NDArray[Any]:
        step, found = max(1, VALUES_PER_READ // self._values), np.empty(0)
        with seeded(derive_seed(self.seed, "survey")):
            for start in range(0, len(self), step):
                rows = slice(start, start + step)
                part = function(self.images(rows)).cpu().numpy()
                if not start:
                    found = np.empty((len(self), *part.shape[1:]), part.dtype)
                found[rows] = part
        found.setflags(write=False)  # The next measure reads it too.
        return found
