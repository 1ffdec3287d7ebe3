"""Labelled images: what a source provides, and what models and attacks are given."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from harness.data.identity import image_id
from harness.data.pixels import CHANNELS, as_pixels
from harness.data.resizing import Resize, ResizedImages
from harness.records.errors import InputError
from harness.storage.fingerprint import digest


class Images(Protocol):
    """An NCHW array of uint8 or of float32 in [0, 1], or a lazy stand-in with a `fingerprint`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, indices: NDArray[np.int64], /) -> NDArray[Any]: ...


class Split:
    """Images with their labels. `rows` picks some of the source's images without reading them.

    An array may be in any form that `as_pixels` takes.
    """

    def __init__(
        self, images: Images | Tensor, labels: ArrayLike, rows: NDArray[np.int64] | None = None
    ) -> None:
        if rows is None and isinstance(images, np.ndarray | Tensor):
            array = images.numpy(force=True) if isinstance(images, Tensor) else images
            last = array.ndim == 4 and array.shape[3] in CHANNELS and array.shape[1] not in CHANNELS
            images = as_pixels(array, "nhwc" if last else "nchw", whole_set=False)
        self.images = cast(Images, images)
        self.labels = _class_numbers(np.asarray(labels))
        self.rows = np.arange(images.shape[0]) if rows is None else rows
        if len(self.labels) != len(self.rows):
            raise InputError(f"found {len(self.rows)} images and {len(self.labels)} labels")

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        """Channels, height and width."""
        return tuple(self.images.shape[1:])

    def take(self, indices: ArrayLike | slice = slice(None)) -> Tensor:
        """The chosen images as float32 NCHW pixels in [0, 1]."""
        rows = self.rows[indices if isinstance(indices, slice) else np.asarray(indices)]
        return _as_floats(self.images[rows])

    def take_with_ids(self, indices: NDArray[np.int64]) -> tuple[Tensor, list[int]]:
        """Also each image's `image_id` from before any resizing."""
        if isinstance(self.images, ResizedImages):
            images, ids = self.images.with_ids(self.rows[indices])
            return _as_floats(images), ids
        images = self.images[self.rows[indices]]
        return _as_floats(images), list(map(image_id, images))

    def relabelled(self, new_labels: NDArray[np.int64]) -> "Split":
        """Class `c` becomes `new_labels[c]`; a negative entry drops the class."""
        labels = new_labels[self.labels]
        return Split(self.images, labels[labels >= 0], self.rows[labels >= 0])

    def resized(self, resize: Resize) -> "Split":
        return Split(ResizedImages(self.images, resize), self.labels, self.rows)

    def in_memory(self) -> "Split":
        """The same split with lazy images read once, for work that passes over them often."""
        return Split(self.images[self.rows], self.labels)

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.images, self.rows, self.labels)

    def key_parts(self) -> tuple[object, ...]:
        return (self.fingerprint,)


def _as_floats(pixels: NDArray[Any]) -> Tensor:
    images = torch.from_numpy(pixels).clone(memory_format=torch.contiguous_format)
    return images / 255 if images.dtype == torch.uint8 else images


def _class_numbers(labels: NDArray[Any]) -> NDArray[np.int64]:
    if labels.dtype.kind not in "buif":
        raise InputError(f"expected class numbers as labels, found {labels.dtype} values")
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all():
        image = int(np.flatnonzero(labels.sum(1) != 1)[0])
        raise InputError(
            f"the targets are multi-label: image {image} has {int(labels[image].sum())} labels. "
            "Robust accuracy needs exactly one class for each image"
        )
    if labels.ndim != 1:
        raise InputError(f"expected one label or one-hot row per image, found shape {labels.shape}")
    if not ((labels >= 0) & (labels % 1 == 0)).all():
        raise InputError("expected whole numbers from 0 as labels")
    return labels.astype(np.int64)


@dataclass(frozen=True)
class Dataset:
    """What a dataset plugin returns. Each split is read only if it is needed."""

    test: Callable[[], Split]
    train: Callable[[], Split] | None = None
    class_names: tuple[str, ...] | None = None
    # True where the labels are only positions among the names that happened to be found.
    labelled_by_name: bool = False
    # For a source whose images come in mixed sizes.
    default_size: Resize | None = None
    # True where the labels were read from text, such as folder names, that spells a number.
    labelled_by_number: bool = False
    # What the user should know of how the source was read, such as rows that were left out.
    notices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Data:
    """The suite's images, with its choice of classes and of training source applied."""

    test: Split
    read_train: Callable[[], Split] | None = None
    class_names: tuple[str, ...] | None = None
    resize: Resize | None = None
    # Positions in `test` of the whole sample, for attacks that need other images than those.
    attacked: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.test.shape

    @property
    def has_train(self) -> bool:
        return self.read_train is not None

    @cached_property
    def train(self) -> Split:
        if self.read_train is None:
            raise InputError(
                "this needs training images and the data has none. "
                "Add them to the source, or name another one in data.train"
            )
        train = self.read_train()
        if train.shape != self.shape:
            raise InputError(f"the training images are {train.shape}, the test images {self.shape}")
        return train

    @cached_property
    def classes(self) -> int:
        if self.class_names:
            return len(self.class_names)
        splits = [self.test, self.train] if self.has_train else [self.test]
        return 1 + max(int(split.labels.max()) for split in splits)

    @property
    def values(self) -> int:
        """How many numbers all the images hold."""
        return math.prod(self.shape) * (len(self.test) + (len(self.train) if self.has_train else 0))

    def resized(self, resize: Resize) -> "Data":
        train = (lambda: self.train.resized(resize)) if self.has_train else None
        return replace(self, test=self.test.resized(resize), read_train=train)

    def key_parts(self) -> tuple[object, ...]:
        return self.test, self.train if self.has_train else None, self.class_names

    def in_memory(self) -> "Data":
        """The same data, free of any file."""
        train = self.train.in_memory() if self.has_train else None
        return replace(
            self, test=self.test.in_memory(), read_train=(lambda: train) if train else None
        )
