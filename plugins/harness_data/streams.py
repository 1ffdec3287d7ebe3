"""Reads a DataLoader or another iterable through, with the same outcome on every run."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset

from harness import InputError
from harness.search import seeded
from harness_data.archives import MOST_BYTES
from harness_data.items import Keys, as_array

MOST_IMAGES = 2_000_000


def read_through(stream: Iterable[Any], keys: Keys) -> tuple[Any, list[Any]]:
    """All images, as one array if they are alike or else as a list, and their labels."""
    images: list[Any] = []
    labels: list[Any] = []
    size = 0
    collated = isinstance(stream, DataLoader) and stream.batch_sampler is not None
    with _fixed_draws(stream, seed=0):
        for image, label in _pairs(_unshuffled(stream), keys, collated):
            # Copies, since a stream may write each item over the one before.
            images.append(image if isinstance(image, Image.Image) else as_array(image).copy())
            labels.append(as_array(label).copy())
            size += np.asarray(images[-1]).nbytes
            if size > MOST_BYTES or len(images) > MOST_IMAGES:
                raise InputError(
                    f"the data has not ended after {len(images):,} images, which are all held in "
                    "memory. Cut it short with itertools.islice, or give a Dataset with a length"
                )
    if not images:
        raise InputError("the data yields no images. An iterator can be read only once")
    arrays = all(isinstance(image, np.ndarray) for image in images)
    alike = arrays and len({(image.shape, image.dtype) for image in images}) == 1
    return np.stack(images) if alike else images, labels


def _pairs(stream: Iterable[Any], keys: Keys, collated: bool) -> Iterator[tuple[Any, Any]]:
    for item in stream:
        if isinstance(item, list) and all(isinstance(each, Mapping) for each in item):
            yield from map(keys.image_and_label, item)
            continue
        image, label = keys.image_and_label(item)
        if not (collated or getattr(image, "ndim", None) == 4):
            yield image, label
            continue
        if isinstance(label, list) and all(np.shape(each) == (len(image),) for each in label):
            label = np.stack([as_array(each) for each in label], 1)  # torch transposes lists.
        if isinstance(label, Mapping) or not hasattr(label, "__len__") or len(label) != len(image):
            raise InputError(f"expected a label for each of a batch's {len(image)} images")
        yield from zip(image, label, strict=True)


@contextmanager
def _fixed_draws(stream: Any, seed: int) -> Iterator[None]:
    """Seeds the global generators and a loader's own, then puts them all back."""
    batches = getattr(stream, "batch_sampler", None)
    owners = stream, batches, *(getattr(each, "sampler", None) for each in (stream, batches))
    generators = [getattr(owner, "generator", None) for owner in owners]
    states = [(each, each.get_state()) for each in generators if isinstance(each, torch.Generator)]
    try:
        for generator, _ in states:
            generator.manual_seed(seed)
        with seeded(seed):
            yield
    finally:
        for generator, state in states:
            generator.set_state(state)


def _unshuffled(stream: Any) -> Any:
    """A loader of the images that a shuffling one chooses, in the order of its Dataset."""
    if type(stream) is not DataLoader or isinstance(stream.dataset, IterableDataset):
        return stream
    sampler = stream.sampler if stream.batch_sampler is None else stream.batch_sampler
    draws = []
    for seed in (0, 1):
        with _fixed_draws(stream, seed):
            draws.append(list(islice(sampler, MOST_IMAGES + 1)))
    order = draws[0]
    if not all(map(np.array_equal, *draws)):
        if stream.batch_sampler is None:
            order = sorted(order)
        else:
            indices = iter(sorted(index for batch in order for index in batch))
            order = [list(islice(indices, len(batch))) for batch in order]
    sampling: dict[str, Any] = {"batch_sampler": order}
    if stream.batch_sampler is None:
        sampling = {"sampler": order, "batch_size": None}
    return DataLoader(
        stream.dataset,
        collate_fn=stream.collate_fn,
        num_workers=stream.num_workers,
        worker_init_fn=stream.worker_init_fn,
        multiprocessing_context=stream.multiprocessing_context,
        **sampling,
    )
