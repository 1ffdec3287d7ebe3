"""Projected gradient descent, after Madry et al."""

import math
from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness import Number, Task, attack
from harness.search import NORMS, ActiveSet, Criterion, Search

LOSSES = {"cross-entropy": Criterion.cross_entropy, "margin": Criterion.margin}
OPENING_STEPS = 10
SETTLING_STEPS = 6
SETTLED_SHARE = 1 / 30
# A margin has levelled off if its last few steps brought less than this share of its whole rise.
LEVELLING_STEPS, LEVELLED_SHARE = 3, 1 / 3
# Its image is out of reach if this many times that pace would fall short in the steps that are
# left, and the way still to go is over this share of the rise.
PACE_ALLOWANCE, FAR_SHARE = 2, 1 / 2


class Step(NamedTuple):
    size: float
    loss: Callable[[Criterion, Tensor], Tensor]
    # An image has settled if its margin wavers by less than this share of the way still to go.
    settled_share: float = 0


@attack(norms=tuple(NORMS), other_threats=True)
def pgd(
    task: Task,
    *,
    steps: PositiveInt = 40,
    step_size: Annotated[Number, Field(gt=0)] | None = None,
    restarts: PositiveInt = 1,
    random_start: bool = True,
    stop_early: bool = True,
    loss: Literal["cross-entropy", "margin"] | None = None,
) -> Tensor:
    """Projected gradient descent. Returns each image's best point, and stops it once it is broken.

    With a `loss` it is the textbook algorithm: equal steps up that loss on the model itself, and
    no image is given up. Without, it opens with long steps up the cross-entropy, goes on up the
    margin, and with `stop_early` gives up on an image that has settled or is out of reach.
    """
    size = task.step_size(step_size, steps)
    if loss:
        schedule = [Step(size, LOSSES[loss])] * steps
    else:
        first = step_size or max(size, task.eps)
        schedule = _tuned_schedule(steps, first, size)
    gives_up = stop_early and not loss and not task.model.random
    steering, rank = task.steering(copy=not loss), LOSSES[loss] if loss else None
    runs = ActiveSet(task.images, check_every=1)
    for restart in runs.steps(restarts):
        start = runs.points
        if random_start or restart:
            start = task.region[runs.rows].random(task.generator)
        recent = start.new_full((len(start), SETTLING_STEPS), math.nan)
        search = Search(task, runs.rows, start=start, steering=steering, rank=rank, recent=recent)
        _descend(search, schedule, gives_up)
        runs.offer(search.best, search.best_scores)
        runs.finish(search.broken[runs.rows])
    return runs.best


def _tuned_schedule(steps: int, first: float, size: float) -> list[Step]:
    """The cross-entropy weighs every rival class at first. Then only the best one matters."""
    opening = min(OPENING_STEPS, math.ceil(steps / 2))
    sizes = (first + (size - first) * count / opening for count in range(opening))
    shares = (min(SETTLED_SHARE, 1 / left) for left in range(steps - opening, 0, -1))
    return [
        *(Step(each, Criterion.soft_margin) for each in sizes),
        *(Step(size, Criterion.margin, share) for share in shares),
    ]


def _descend(search: Search, schedule: list[Step], gives_up: bool) -> None:
    # Under other threats the margin comes in leaps.
    is_steady = search.task.threat.name in ("linf", "l2")
    for count in search.steps(len(schedule)):
        step, before, state = schedule[count], search.points, search.state
        search.step(search.gradient(step.loss), step.size)
        if not gives_up:
            continue
        if not count:
            state.first = search.margins
        state.recent = torch.cat([state.recent[:, 1:], search.margins[:, None]], 1)
        if search.checking:
            if is_steady:
                search.finish(_out_of_reach(state.first, state.recent, len(schedule) - count))
            if step.settled_share:
                search.finish(_settled(state.recent, step.settled_share, before, search.points))
    search.conclude()


def _out_of_reach(first: Tensor, recent: Tensor, steps_left: int) -> Tensor:
    """A saturated model's margin never levels off: it is flat, or it rises ever faster."""
    low, high = recent[:, -LEVELLING_STEPS - 1 :].aminmax(dim=1)
    lately, rise = high - low, high - first
    reach = (PACE_ALLOWANCE * steps_left / LEVELLING_STEPS * lately).maximum(FAR_SHARE * rise)
    return (lately > 0) & (lately < LEVELLED_SHARE * rise) & (reach < -high)


def _settled(recent: Tensor, share: float, images: Tensor, stepped: Tensor) -> Tensor:
    """A saturated model's margin is flat too, so it must also go down, or the image stand still."""
    low, high = recent.aminmax(dim=1)
    settled = (high - low < -high * share) & (recent.diff() < 0).any(1)
    flat = recent[:, -1] == recent[:, -2]
    settled[flat] |= (stepped[flat] - images[flat]).flatten(1).abs().amax(1) < 1e-7
    return settled
