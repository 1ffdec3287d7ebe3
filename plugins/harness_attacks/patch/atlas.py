"""For each image: what the gradient promises at each place, and what was reached there."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from harness import Task
from harness_attacks.adaptive.surrogates import Surrogate
from harness_attacks.strongest.ascent import ignored_classes, tempered_margin
from harness_attacks.strongest.incumbents import Incumbents
from harness_patch.api import Places

# A patch is a long step, which only a much blurred gradient foresees.
SOFTNESS = 0.8
RIVALS = 5
# A try takes this share of the promise from the places next to it, and less from those further off.
SHADOW = 0.8
# What it leaves to its own place, and the least promise of any, as a share of the highest.
SECOND_TRY, LEAST_PROMISE = 0.05, 0.01


def promises(
    task: Task, surrogate: Surrogate, places: Places, rows: Tensor, aims: Tensor | None
) -> Tensor:
    """For each row and place, the share of the way to the boundary that a linear model would go."""
    clean, ignored = task.images[rows], ignored_classes(task, rows, aims)
    margin = partial(tempered_margin, surrogate.scores, surrogate.spread / 3)
    surrogate.soften(SOFTNESS)
    outputs, gradient = surrogate.fast.gradient(
        clean,
        lambda outputs, *rest: margin(rest[0], outputs, rest[1]),
        task.criterion[rows],
        ignored,
    )
    gradient = gradient.nan_to_num(0, 0, 0)
    gains = places.totals(((gradient > 0).to(clean) - clean).mul_(gradient))
    gaps = -margin(task.criterion[rows], outputs, ignored).nan_to_num(0)
    return gains / gaps.clamp(min=1e-3 * surrogate.spread)[:, None]


class Atlas:
    """`rows` are indices into the task's images, and do not repeat."""

    def __init__(self, task: Task) -> None:
        self.task, self.places = task, Places(task.images, task.eps)
        shape = len(task.images), len(self.places)
        self.reached = task.images.new_full(shape, -math.inf)
        self._promise = task.images.new_zeros(shape)
        # The wrong class for which each place promises most.
        self._aims = task.labels.new_zeros(shape)
        self._clean_margins: Tensor | None = None

    def within_reach(self, incumbents: Incumbents, reach: float) -> Tensor:
        """The images that would fall if their best patch gained this share more."""
        if self._clean_margins is None:
            oracle, task = incumbents.oracle, self.task
            self._clean_margins = oracle.scores.margin(task.criterion, oracle(task.images))
        rows, gains = incumbents.nearest(), incumbents.margins - self._clean_margins
        return rows[~(incumbents.gaps > reach * gains.abs())[rows]]

    def chart(self, incumbents: Incumbents, surrogate: Surrogate, rows: Tensor) -> None:
        """Takes the gradients, once for each image."""
        if not len(rows := rows[~self._promise[rows].any(1)]):
            return
        task, best = self.task, self._promise[rows] - 1
        for aims in [None] if task.targeted else incumbents.rivals(rows, RIVALS).T:
            promise = promises(task, surrogate, self.places, rows, aims)
            if aims is not None:
                self._aims[rows] = aims[:, None].where(promise > best, self._aims[rows])
            best = best.maximum(promise)
        self._promise[rows] = _scaled(best) + LEAST_PROMISE

    def aims(self, rows: Tensor, places: Tensor) -> Tensor | None:
        return None if self.task.targeted else self._aims[rows[:, None], places]

    def most_promising(self, rows: Tensor, count: int) -> Tensor:
        """`count` places for each row. They keep apart, and away from those given before."""
        promise, chosen = self._promise[rows], []
        grid = promise.view(len(rows), self.places.down, self.places.across)
        down, across = (self._closeness(length) for length in grid.shape[1:])
        for _ in range(count):
            chosen.append(best := promise.argmax(1))
            top, left = self.places.corners(best).T
            grid.addcmul_(grid * down[top, :, None], across[left, None], value=-SHADOW)
            promise.scatter_(1, best[:, None], SECOND_TRY * promise.gather(1, best[:, None]))
        self._promise[rows] = _scaled(promise).clamp_(min=1e-20)
        return torch.stack(chosen, 1)

    def beside_the_best(self, rows: Tensor, count: int) -> Tensor:
        """For each row, the `count` untried places whose neighbours have reached most."""
        reached = self.reached[rows]
        grid = reached.view(len(rows), 1, self.places.down, self.places.across)
        stride = max(self.places.side // 4, 1)
        padded = functional.pad(grid, [stride] * 4, value=-math.inf)
        beside = functional.max_pool2d(padded, 3, 1, dilation=stride).flatten(1)
        return beside.masked_fill_(reached.isfinite(), -math.inf).topk(count).indices

    def record(self, rows: Tensor, places: Tensor, margins: Tensor) -> None:
        self.reached[rows] = self.reached[rows].scatter_reduce_(1, places, margins, "amax")

    def _closeness(self, length: int) -> Tensor:
        """Between any two of so many rows or columns. A Gaussian half as wide as the patch."""
        line = torch.arange(length, device=self.reached.device) / self.places.side
        return (line[:, None] - line).square_().mul_(-2).exp_()


def _scaled(promise: Tensor) -> Tensor:
    return promise / promise.amax(1, keepdim=True).clamp(min=1e-37)
