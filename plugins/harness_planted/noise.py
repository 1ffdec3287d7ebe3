"""Random images within the budget: what the new layer is fitted against, and the baseline."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from harness import Task

BASELINE_DRAWS = 64
# Stretched so far, a change is projected onto the surface of its ball: under L∞, to a corner.
FAR = 1000


def at_the_edge(task: Task, direction: Tensor) -> Tensor:
    # The second projection takes back what the first one lost to rounding at that distance.
    return task.region.project(task.region.project(task.images + FAR * direction))


def noisy(task: Task, draws: int) -> Iterator[Tensor]:
    """By turns inside the ball and on its surface."""
    for draw in range(draws):
        change = task.threat.random(task.images, task.eps, task.generator)
        yield at_the_edge(task, change) if draw % 2 else task.region.project(task.images + change)


def best_of_noise(task: Task) -> Tensor:
    """The attack that knows nothing."""
    best, margins = task.images, task.images.new_full(task.labels.shape, -math.inf)
    for images in noisy(task, BASELINE_DRAWS):
        margin = task.criterion.margin(task.model.predict(images))
        best = images.where((margin > margins).view(-1, 1, 1, 1), best)
        margins = torch.fmax(margin, margins)
    return best
