"""Images from Python: a torch Dataset or DataLoader, any iterable, or arrays with labels."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Literal

import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from harness import Dataset, Factory, InputError, Split, as_pixels, describe
from harness.search import seeded
from harness_data.bit_depth import depth_notices
from harness_data.items import Keys, as_array, label_array
from harness_data.lazy_images import LazyImages
from harness_data.streams import read_through

Layout = Literal["nchw", "nhwc"] | None


def python(
    *,
    factory: Factory,
    args: dict[str, Any] | None = None,
    layout: Layout = None,
    image_key: str | None = None,
    label_key: str | None = None,
) -> Dataset:
    """A torch Dataset or DataLoader, or a pair of arrays, from a function of your own.

    Items are (image, label, ...) or dicts, whose entries `image_key` and `label_key` can name.
    """
    try:
        made = factory(**(args or {}))
    except Exception as error:
        raise InputError(f"calling it failed: {describe(error)}", option="factory") from error
    keys = Keys(image_key, label_key)
    if _holds_columns(made):
        return _from_columns(*keys.image_and_label(made), layout)
    if _is_stream(made):
        return _from_columns(*read_through(made, keys), layout)
    if isinstance(made, np.ndarray | Tensor | str) or not (hasattr(made, "__len__") and len(made)):
        found = type(made).__name__
        raise InputError(f"expected a Dataset with a length, or images with labels, found {found}")
    return _from_items(made, keys, layout)


def _holds_columns(made: Any) -> bool:
    """Whether it is all the images beside all the labels, as opposed to a run of items."""
    if isinstance(made, tuple) and len(made) >= 2:
        return not isinstance(made[0], tuple | Mapping)
    return isinstance(made, Mapping) and 0 not in made


def _is_stream(made: Any) -> bool:
    if isinstance(made, DataLoader | IterableDataset):
        return True
    return isinstance(made, Iterable) and not all(
        hasattr(made, method) for method in ("__len__", "__getitem__")
    )


def _from_columns(images: Any, labels: Any, layout: Layout) -> Dataset:
    if isinstance(images, list):
        if not images or len(images) != len(labels):
            raise InputError(f"found {len(images)} images and {len(labels)} labels")
        return _from_items(list(zip(images, labels, strict=True)), Keys(), layout)
    array = as_array(images)
    split = Split(as_pixels(array, layout), label_array(labels))
    return Dataset(lambda: split, notices=depth_notices(array))


def _from_items(dataset: Any, keys: Keys, layout: Layout) -> Dataset:
    def split() -> Split:
        with seeded(0):
            return Split(_DatasetImages(dataset, keys, layout), _labels(dataset, keys))

    return Dataset(split)


def _labels(dataset: Any, keys: Keys) -> Any:
    """torchvision's sets list their labels, which saves reading every image."""

    def label(index: int) -> Any:
        return as_array(keys.image_and_label(dataset[index])[1])

    listed = getattr(dataset, "targets", None)
    if listed is not None and len(listed) == len(dataset):
        spread = range(0, len(dataset), 1 + len(dataset) // 32)
        if all(np.array_equal(label(index), as_array(listed[index])) for index in spread):
            return label_array(listed)
    return label_array([label(index) for index in range(len(dataset))])


class _DatasetImages(LazyImages):
    def __init__(self, dataset: Any, keys: Keys, layout: Layout) -> None:
        self._dataset, self._keys = dataset, keys
        super().__init__(len(dataset), layout=layout)
        if not all(np.array_equal(self.one(0), self.one(0)) for _ in range(16)):
            raise InputError(
                "the Dataset gives another image each time: drop its random transforms"
            )

    def name(self, index: int) -> str:
        return f"item {index} of the Dataset"

    def read(self, index: int) -> Any:
        image = self._keys.image_and_label(self._dataset[index])[0]
        return as_array(image) if isinstance(image, Tensor) else image

    @cached_property
    def fingerprint(self) -> str:
        contents = hashlib.sha256()
        for index in range(self.shape[0]):
            contents.update(self.one(index).tobytes())
        return contents.hexdigest()
