"""The table of stages: short searches on every image, then long ones where they may still win."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from harness.search import Search
from harness_attacks.adaptive.surrogates import Surrogate
from harness_attacks.strongest.ascent import Ascent
from harness_attacks.strongest.incumbents import Incumbents

# A batch this small costs little more than a batch of one.
FEWEST_ROWS = 16
# How often a stage runs at most, while it shows that it has more to give.
MOST_REPEATS = 3
# The nearest images try this many wrong classes in the survey, and the farthest try one.
SURVEYED_CLASSES = 9

# Each run's rows, and the class that each aims at, if any. One ends before the next is chosen.
Runs = Iterator[tuple[Tensor, Tensor | None]]


# One finished search on some rows, each aimed at a class or at none.
Climb = Callable[[Incumbents, Surrogate, Tensor, Tensor | None], Search]


class Stage(NamedTuple):
    name: str
    runs: Callable[[Incumbents], Runs]
    climb: Climb


class Schedule(NamedTuple):
    # The short search by which surrogates are compared.
    pilot: Stage
    opening: tuple[Stage, ...]
    round: tuple[Stage, ...]


def spaced(rows: Tensor, count: int) -> Tensor:
    return rows[:: max(math.ceil(len(rows) / count), 1)]


def share_of(incumbents: Incumbents, share: float) -> int:
    return max(math.ceil(share * incumbents.remaining), FEWEST_ROWS)


def every_image(incumbents: Incumbents) -> Runs:
    yield incumbents.nearest(), None


def every_near_class(incumbents: Incumbents) -> Runs:
    if incumbents.task.targeted:
        return
    rows = incumbents.nearest()
    rivals = incumbents.rivals(rows, SURVEYED_CLASSES)
    place = torch.arange(len(rows), device=rows.device)[:, None]
    rank = torch.arange(1, rivals.shape[1] + 1, device=rows.device)
    tried = place < (len(rows) / rank).clamp(min=FEWEST_ROWS)
    yield rows[:, None].expand_as(rivals)[tried], rivals[tried]


def _most_promising(incumbents: Incumbents, share: float) -> Runs:
    count = share_of(incumbents, share)
    for _ in range(MOST_REPEATS):
        rows, aims = incumbents.most_promising(count)
        yield rows, aims
        # An image that falls only on its place in the far half shows that the cut came too soon.
        near, far = rows[: count // 2], rows[count // 2 :]
        if not incumbents.broken[far[~torch.isin(far, near)]].any():
            return
        count = min(2 * count, share_of(incumbents, 1))


def _nearest(incumbents: Incumbents, share: float) -> Runs:
    for _ in range(MOST_REPEATS):
        rows = incumbents.nearest()[: max(int(share * incumbents.remaining), FEWEST_ROWS)]
        yield rows, None
        if not incumbents.broken[rows].any():
            return


def restart(share: float, climb: Climb) -> Stage:
    """A stage on the most promising pairs of image and class: this share of the images left."""
    return Stage("restarts", partial(_most_promising, share=share), climb)


SCOUT = Stage("scout", every_image, Ascent(14, "clean", softness=0.45, step=1.5))
# These break the easy images, and learn how near each class comes for the rest.
OPENING = (
    SCOUT,
    Stage("scout", every_image, Ascent(24, "random", softness=0.25, noise=0.4)),
    Stage("survey", every_near_class, Ascent(14, "random", softness=0.4)),
)
# Each unit of effort runs these once. They differ, so that an image that resists one meets another.
ROUND = (
    restart(1 / 2, Ascent(40, "random", softness=0.35, step=1.5, momentum=0, fade=1)),
    restart(1 / 2, Ascent(30, "borrowed", softness=0.15, step=1)),
    restart(1 / 3, Ascent(40, "random", softness=0.03, step=1.5, noise=0.3)),
    restart(1 / 4, Ascent(100, "random", softness=0.2, step=1, noise=0.5, fade=1)),
    restart(1 / 5, Ascent(100, "random", softness=0.6, noise=0.5, momentum=0)),
    restart(1 / 5, Ascent(50, "best", softness=0.15, step=0.7, noise=0.2)),
    Stage(
        "polish",
        partial(_nearest, share=1 / 8),
        Ascent(40, "best", softness=0.03, step=0.3, temperature=0, exact=True),
    ),
)
USUAL = Schedule(SCOUT, OPENING, ROUND)
