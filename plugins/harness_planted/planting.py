"""Fits new last layers, under each of which a few images have a known adversarial neighbour."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from harness import Skip, Task
from harness.search import NORMS, Misclassification, decide
from harness_planted.last_layer import LastLayer
from harness_planted.noise import at_the_edge, best_of_noise, noisy
from harness_planted.readout import Readout

FITTING_DRAWS = 48
RANDOM_MODEL_DRAWS = 16
# Each image binds a layer at two points, and what freedom is left keeps noise from succeeding.
# A layer serves as many as leave this share of them planted, and unbroken by a trial of noise.
IMAGES_PER_LAYER, USEFUL_SHARE = (10, 5, 2, 1), 0.7
MOST_PER_LAYER = IMAGES_PER_LAYER[0]
# Sends a planted image some way at random where its image and the donor are alike.
JITTER = 0.01
# How far a planted image's outputs may go from its image's, in units of the way to the donor's.
PULLS = [step / 16 for step in range(1, 25)]
# The boundary lies this share of the way to a planted image.
CLOSENESS = 0.9


@dataclass(frozen=True)
class Bed:
    """One new layer, the task of attacking its images, and the answers to that task."""

    layer: LastLayer
    weights: tuple[Tensor, Tensor]
    task: Task
    planted: Tensor

    def installed(self) -> AbstractContextManager[None]:
        return self.layer.holding(*self.weights)

    def __getitem__(self, rows: Tensor) -> "Bed":
        return replace(self, task=self.task[rows], planted=self.planted[rows])


def beds(task: Task, count: int) -> list[Bed]:
    """For up to `count` of the task's images. Nothing here takes a gradient.

    A new layer gives its images the outputs that the old one did, and so keeps their scale. An
    image's planted neighbour lies toward a donor of another class, and gets outputs on the way to
    the donor's. So it does not matter what the outputs mean, or what follows the layer.
    """
    task, donors = _paired(task, count)
    layer = LastLayer.of(task.model, task.images[:MOST_PER_LAYER], donors.images[:MOST_PER_LAYER])
    planted = _toward(task, donors.images)
    at_clean, at_planted, at_donors = (
        _expected_features(layer, each) for each in (task.images, planted, donors.images)
    )
    changes = torch.stack([layer.features(each) - at_clean for each in noisy(task, FITTING_DRAWS)])
    if not all(each.isfinite().all() for each in (at_planted, at_donors, changes)):
        raise Skip("the input of the model's last layer is not finite within the budget")

    def bed_for(rows: Tensor) -> Bed:
        points = torch.cat([at_clean[rows], at_planted[rows]])
        readout = Readout(points, changes[:, rows].flatten(0, 1), bias=layer.has_bias)
        own, lent = layer.outputs(at_clean[rows]), layer.outputs(at_donors[rows])
        return _bed(layer, readout, own, lent, task[rows], planted[rows])

    blocks = torch.arange(len(planted), device=planted.device).split(MOST_PER_LAYER)
    return [bed for rows in blocks for bed in _fewest_beds(bed_for, rows)]


def _fewest_beds(bed_for: Callable[[Tensor], Bed], rows: Tensor) -> list[Bed]:
    """The first split of the rows that makes a useful test, or else the best."""
    tried = []
    for size in IMAGES_PER_LAYER:
        made = [bed_for(part) for part in rows.split(size)]
        useful, took = torch.cat([*map(_merits, made)]).sum(0).tolist()
        if useful / len(rows) >= USEFUL_SHARE:
            return made
        tried.append(((useful, took), made))
    return max(tried, key=lambda each: each[0])[1]


def _toward(task: Task, donors: Tensor) -> Tensor:
    """Such a change moves the features much further than noise does.

    It is uneven, since no linear layer could treat a point on the line between two images freely.
    """
    uneven, jitter = (NORMS["linf"].random(donors, 1, task.generator) for _ in range(2))
    return at_the_edge(task, (donors - task.images) * (1 + uneven) + JITTER * jitter)


def _merits(bed: Bed) -> Tensor:
    """For each image: whether the planting took and noise fails, and whether it took."""
    task = bed.task
    with bed.installed():
        is_correct = decide(task.model.predict(task.images)) == task.labels
        took = is_correct & task.confirmed(bed.planted)
        by_noise = task.confirmed(best_of_noise(task))
    return torch.stack([took & ~by_noise, took], 1)


def _bed(
    layer: LastLayer, readout: Readout, own: Tensor, lent: Tensor, task: Task, planted: Tensor
) -> Bed:
    """Pulls each planted image's outputs from `own` toward `lent` until it is adversarial."""

    def weights(pulls: Tensor | float) -> tuple[Tensor, Tensor]:
        return readout.giving(torch.cat([own, own + pulls * (lent - own)]))

    pulls = own.new_zeros(len(own))
    for pull in PULLS:
        if len(rows := (pulls == 0).nonzero()[:, 0]):
            with layer.holding(*weights(pull)):
                pulls[rows] = pull * task.confirmed(planted[rows], rows)
    return Bed(layer, weights(pulls[:, None] / CLOSENESS), task, planted)


def _paired(task: Task, count: int) -> tuple[Task, Task]:
    """The images to plant on, and a donor for each. A targeted task aims at the donors' classes."""
    task = task[_suitable(task, count)]
    labels, total = task.labels, len(task.labels)
    if len(labels.unique()) < 2:
        raise Skip("it takes correctly classified images of two classes")
    # The next of another class, from beyond its layer's images: an attack may start from those.
    places = torch.arange(total, device=labels.device)
    later = (places[:count, None] + places + MOST_PER_LAYER) % total
    first = (labels[later] != labels[:count, None]).int().argmax(1, keepdim=True)
    donors = task[later.gather(1, first)[:, 0]]
    return replace(task[:count], targets=donors.labels if task.targeted else None), donors


def _suitable(task: Task, count: int) -> Tensor:
    """The correct images, with the classes in turn.

    Noise would break the least sure third under any layer, so it is left out if it can be spared.
    """
    outputs = task.model.predict(task.images)
    rows = (decide(outputs) == task.labels).nonzero()[:, 0]
    doubts = Misclassification(task.labels).margin(outputs)[rows]
    rows = rows[doubts.argsort(stable=True)[: max(count, 2 * len(rows) // 3)]].sort().values
    labels = task.labels[rows]
    turns = (labels[:, None] == labels).int().tril(-1).sum(1)
    return rows[(turns * task.model.classes + labels).argsort()]


def _expected_features(layer: LastLayer, images: Tensor) -> Tensor:
    draws = RANDOM_MODEL_DRAWS if layer.model.random else 1
    return torch.stack([layer.features(images) for _ in range(draws)]).mean(0)
