"""Datasets, loaders and other iterables from Python."""

import random
from collections import UserDict

import numpy as np
import pytest
import torch
from test_sources import levels, source
from torch.utils import data
from torch.utils.data import DataLoader

from harness import InputError

IMAGES = (torch.arange(10.0) / 255).view(10, 1, 1, 1).expand(10, 3, 5, 6)
LABELS = torch.arange(10) % 3
PAIRS = data.TensorDataset(IMAGES, LABELS)


def read(made, **options):
    test = source(use="python", factory=lambda: made, **options).test()
    assert list(test.labels) == [level % 3 for level in levels(test)]
    return levels(test)


def dicts(image="image", label="label", **more):
    return [{"id": "x", label: int(y), image: x, **more} for x, y in PAIRS]


class Stream(data.IterableDataset):
    def __init__(self, items, shuffled=False):
        self.items, self.shuffled = list(items), shuffled

    def __iter__(self):
        return iter(random.sample(self.items, 10) if self.shuffled else self.items)


@pytest.mark.parametrize(
    "make",
    [
        dicts,
        lambda: [UserDict(each) for each in dicts("img", "target")],
        lambda: [{"x": x.tolist(), "y": [int(y)]} for x, y in PAIRS],
        lambda: DataLoader(dicts("pixel_values", "labels"), 4),
        lambda: DataLoader(dicts(), 4, collate_fn=list),
        lambda: DataLoader(dicts(), None),
        lambda: DataLoader([(x, y, "name") for x, y in PAIRS], 3),
        lambda: DataLoader([(x, [int(y == each) for each in range(3)]) for x, y in PAIRS], 3),
        lambda: DataLoader([(x[0].numpy(), y) for x, y in PAIRS], 3),
        lambda: data.TensorDataset(IMAGES, LABELS, LABELS + 1),
        lambda: Stream(PAIRS),
        lambda: DataLoader(Stream(dicts()), 4),
        lambda: zip(IMAGES.split(4), LABELS.split(4), strict=True),
        lambda: {"images": IMAGES, "labels": LABELS},
        lambda: (IMAGES, LABELS, "more"),
    ],
)
def test_every_form_gives_the_same_images(make):
    assert read(make()) == list(range(10))


def test_ambiguous_keys_are_listed_and_can_be_named():
    items = dicts(label="fine", coarse=0, pixel_values=IMAGES[0])
    with pytest.raises(InputError, match=r"id, fine, image, coarse, pixel_values.*image_key"):
        read(items)
    with pytest.raises(InputError, match="label_key"):
        read(DataLoader(items, 4), image_key="image")
    assert read(items, image_key="image", label_key="fine") == list(range(10))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda own: DataLoader(PAIRS, 4, shuffle=True), range(10)),
        (lambda own: DataLoader(PAIRS, None, shuffle=True, generator=own), range(10)),
        (
            lambda own: DataLoader(PAIRS, 2, sampler=data.SubsetRandomSampler([8, 1, 5], own)),
            [1, 5, 8],
        ),
        (lambda own: DataLoader(PAIRS, 2, sampler=[8, 1, 5]), [8, 1, 5]),
        (lambda own: DataLoader(PAIRS, 4, shuffle=True, drop_last=True, generator=own), None),
        (lambda own: DataLoader(PAIRS, sampler=data.WeightedRandomSampler([1] * 10, 6)), None),
        (lambda own: DataLoader(Stream(PAIRS, shuffled=True), 4, generator=own), None),
    ],
)
def test_shuffling_changes_nothing_and_disturbs_no_generator(make, expected):
    own = torch.Generator()
    loader = make(own)

    def states():
        tensors = own.get_state(), torch.get_rng_state(), np.random.get_state()[1]
        return random.getstate(), [each.tolist() for each in tensors]

    before = states()
    first = read(loader)
    assert states() == before
    list(loader)  # The caller trains for an epoch, which moves the generators on.
    assert read(loader) == first
    assert expected is None or first == list(expected)


@pytest.mark.parametrize(
    ("made", "words"),
    [
        ([(IMAGES[0], [0, 2]), (IMAGES[1], [1])], "multi-label"),
        ((IMAGES[:2], [[0, 2], [1]]), "multi-label"),
        (Stream([(IMAGES[0], [0, 2]), (IMAGES[1], [1])]), "multi-label"),
        ([(torch.rand(784), 0)], "flat.*1, 28, 28"),
        (DataLoader([(torch.rand(784), 0)] * 3, 2), "flat.*1, 28, 28"),
        (DataLoader(IMAGES, 2), r"expected items \(image, label\)"),
        (iter([]), "no images"),
    ],
)
def test_mistakes_are_named(made, words):
    with pytest.raises(InputError, match=words):
        read(made)


def test_an_endless_stream_is_stopped(monkeypatch):
    monkeypatch.setattr("harness_data.streams.MOST_IMAGES", 20)
    with pytest.raises(InputError, match="has not ended"):
        read(iter(lambda: PAIRS[0], None))
