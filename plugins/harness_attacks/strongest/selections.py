"""Which images a stage runs on, and for how long: effort goes where it has lately paid."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from harness_attacks.strongest.incumbents import REACH, Incumbents, fewest_long_shots

# How often a stage runs at most, while it shows that it has more to give.
MOST_REPEATS = 3
# The nearest images try this many wrong classes in the survey, and the farthest at first one.
SURVEYED_CLASSES = 9
# Restarts aim at no more classes than this for each image, on average.
MOST_CLASSES = 3

# Each run's rows, and the class that each aims at, if any. One ends before the next is chosen.
Runs = Iterator[tuple[Tensor, Tensor | None]]


def spaced(rows: Tensor, count: int) -> Tensor:
    return rows[:: max(math.ceil(len(rows) / count), 1)]


def share_of(incumbents: Incumbents, share: float) -> int:
    return max(math.ceil(share * incumbents.remaining), incumbents.fewest_rows)


def every_image(incumbents: Incumbents) -> Runs:
    yield incumbents.nearest(), None


def every_near_class(incumbents: Incumbents) -> Runs:
    """An image that falls from far off shows that others as far should try every class too."""
    if incumbents.task.targeted:
        return
    rows = incumbents.nearest()
    rivals, gaps = incumbents.rivals(rows, SURVEYED_CLASSES), incumbents.gaps[rows, None]
    place = torch.arange(len(rows), device=rows.device)[:, None]
    rank = torch.arange(1, rivals.shape[1] + 1, device=rows.device)
    due = place < (len(rows) / rank).clamp(min=incumbents.fewest_rows)
    untried = ~due
    while due.any():
        yield rows[:, None].expand_as(rivals)[due], rivals[due]
        fallen = incumbents.broken[rows, None]
        due = untried & ~fallen & (gaps < REACH * gaps.where(fallen, 0).max())
        untried &= ~due


def _fell_far(incumbents: Incumbents, rows: Tensor) -> bool:
    """An image that falls only on its place in the far half shows that the cut came too soon."""
    near, far = rows[: len(rows) // 2], rows[len(rows) // 2 :]
    return bool(incumbents.broken[far[~torch.isin(far, near)]].any())


def _worth_a_run(incumbents: Incumbents, wanted: int) -> int:
    most = MOST_CLASSES * incumbents.remaining
    fewest = fewest_long_shots(incumbents.task.model, incumbents.remaining)
    return min(wanted, most, max(incumbents.within_reach(), fewest))


def most_promising(incumbents: Incumbents, share: float) -> Runs:
    wanted = share_of(incumbents, share)
    for _ in range(MOST_REPEATS):
        rows, aims = incumbents.most_promising(_worth_a_run(incumbents, wanted))
        yield rows, aims
        if _fell_far(incumbents, rows):
            wanted = min(2 * len(rows), share_of(incumbents, 1))
        elif _worth_a_run(incumbents, wanted) <= 2 * len(rows):
            return


def while_they_fall(incumbents: Incumbents) -> Runs:
    """Each image once, nearest first, in batches that double."""
    order, count = incumbents.nearest(), incumbents.fewest_rows
    while len(rows := order[:count]):
        yield rows, None
        if not _fell_far(incumbents, rows):
            return
        order, count = order[count:], 2 * count


def while_they_near(incumbents: Incumbents, share: float) -> Runs:
    """The nearest images. Those that another such gain would break go on, and more may join."""
    order = incumbents.nearest()
    count = _worth_a_run(incumbents, share_of(incumbents, share))
    rows, order = order[:count], order[count:]
    for _ in range(MOST_REPEATS):
        before = incumbents.gaps[rows]
        yield rows, None
        after = incumbents.gaps[rows]
        count = 2 * len(rows) if _fell_far(incumbents, rows) else 0
        nearing = rows[(after > 0) & (2 * after < before)]
        rows, order = torch.cat([nearing, order[:count]]), order[count:]
        if not len(rows):
            return


def best_class_of_each(incumbents: Incumbents, share: float) -> Runs:
    """Where few images are left, each runs twice."""
    count = share_of(incumbents, share)
    rows, aims = incumbents.most_promising(count)
    first = ~(rows[:, None] == rows).tril(-1).any(1)
    for _ in range(2 if 2 * first.sum() <= count else 1):
        yield rows[first], None if aims is None else aims[first]
