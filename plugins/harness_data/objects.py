"""Images from Python: a torch Dataset, or arrays of images and labels."""

import hashlib
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

from harness import Dataset, Factory, InputError, Split, as_pixels, describe
from harness_data.lazy_images import LazyImages


def python(
    *,
    factory: Factory,
    args: dict[str, Any] | None = None,
    layout: Literal["nchw", "nhwc"] | None = None,
) -> Dataset:
    """A torch Dataset of (image, label), or a pair of arrays, from a function of your own."""
    try:
        made = factory(**(args or {}))
    except Exception as error:
        raise InputError(f"calling it failed: {describe(error)}", option="factory") from error
    if isinstance(made, DataLoader):  # Read through, since its sampler may choose the images.
        batches = list(made)
        made = tuple(torch.cat([batch[part] for batch in batches]) for part in (0, 1))
    if isinstance(made, tuple) and len(made) == 2 and not isinstance(made[0], tuple):
        images, labels = made
        if not isinstance(images, list):
            return Dataset(lambda: Split(as_pixels(_array(images), layout), _array(labels)))
        made = list(zip(images, labels, strict=True))
    if isinstance(made, np.ndarray | Tensor) or not (hasattr(made, "__len__") and len(made)):
        found = type(made).__name__
        raise InputError(f"expected a Dataset with a length, or images with labels, found {found}")
    return Dataset(lambda: Split(_DatasetImages(made, layout), _labels(made)))


def _array(values: Any) -> Any:
    if not isinstance(values, Tensor):
        return np.asarray(values)
    return (values.float() if values.is_floating_point() else values).numpy(force=True)


def _labels(dataset: Any) -> Any:
    """torchvision's sets list their labels, which saves reading every image."""
    listed = getattr(dataset, "targets", None)
    if listed is not None and len(listed) == len(dataset):
        spread = range(0, len(dataset), 1 + len(dataset) // 32)
        if all(np.array_equal(dataset[index][1], listed[index]) for index in spread):
            return np.asarray(listed)
    return [np.asarray(dataset[index][1]) for index in range(len(dataset))]


class _DatasetImages(LazyImages):
    def __init__(self, dataset: Any, layout: str | None) -> None:
        self._dataset = dataset
        if not isinstance(dataset[0], tuple | list) or len(dataset[0]) < 2:
            raise InputError(f"expected items (image, label), found {type(dataset[0]).__name__}")
        super().__init__(len(dataset), layout=layout)
        if not all(np.array_equal(self.one(0), self.one(0)) for _ in range(16)):
            raise InputError(
                "the Dataset gives another image each time: drop its random transforms"
            )

    def name(self, index: int) -> str:
        return f"item {index} of the Dataset"

    def read(self, index: int) -> Any:
        image = self._dataset[index][0]
        return _array(image) if isinstance(image, Tensor) else image

    @cached_property
    def fingerprint(self) -> str:
        contents = hashlib.sha256()
        for index in range(self.shape[0]):
            contents.update(self.one(index).tobytes())
        return contents.hexdigest()
