"""Projected gradient descent, after Madry et al."""

import math
from functools import partial
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness import Number, Steering, Task, attack, margin

OPENING_STEPS = 10
SETTLING_STEPS = 6
SETTLED_SHARE = 1 / 30


class Step(NamedTuple):
    size: float
    opening: bool
    # An image has settled if its margin wavers by less than this share of the way still to go.
    settled_share: float = 0


@attack()
def pgd(
    task: Task,
    *,
    steps: PositiveInt = 40,
    step_size: Annotated[Number, Field(gt=0)] | None = None,
    restarts: PositiveInt = 1,
    random_start: bool = True,
    stop_early: bool = True,
) -> Tensor:
    """Projected gradient descent. An image stops once it is broken, or has settled.

    The opening steps climb the cross-entropy, which weighs every rival class, and shrink from eps
    to their usual size. The rest climb the margin to the best rival. `step_size` fixes all sizes.
    """
    size, opening = task.step_size(step_size, steps), min(OPENING_STEPS, math.ceil(steps / 2))
    first = step_size or max(size, task.eps)
    schedule = [Step(first + (size - first) * count / opening, True) for count in range(opening)]
    settles = stop_early and not task.model.random
    shares = (settles * min(SETTLED_SHARE, 1 / left) for left in range(steps - opening, 0, -1))
    schedule += [Step(size, False, share) for share in shares]
    steering, found = task.steering(), task.images.clone()
    rows = torch.arange(len(found), device=found.device)
    for restart in range(1, restarts + 1):
        start = task.images[rows]
        if random_start or restart > 1:
            start = (start + task.norm.random(start, task.eps, task.generator)).clamp_(0, 1)
        rows = _descend(task, steering, schedule, start, rows, found)
        if restart < restarts:
            rows = rows[~task.confirmed(found[rows], rows)]
        if not len(rows):
            break
    return found


def _cross_entropy(outputs: Tensor, goals: Tensor, *, targeted: bool) -> Tensor:
    """In a form with the same gradient direction that does not vanish on confident images."""
    column = goals[:, None]
    lead = outputs.gather(1, column)[:, 0] - outputs.scatter(1, column, -math.inf).logsumexp(1)
    return lead if targeted else -lead


def _descend(
    task: Task,
    steering: Steering,
    schedule: list[Step],
    images: Tensor,
    rows: Tensor,
    found: Tensor,
) -> Tensor:
    """Writes each row's last image into `found`. Returns the rows not known to be broken."""
    broken = torch.zeros(len(found), dtype=torch.bool, device=found.device)
    started, clean, goals = rows, task.images[rows], task.goals[rows]
    recent = images.new_full((len(rows), SETTLING_STEPS), math.nan)
    for count, step in enumerate(schedule):
        loss = partial(_cross_entropy if step.opening else margin, targeted=task.targeted)
        outputs, gradient = steering.gradient(images, loss, goals)
        margins = margin(outputs, goals, targeted=task.targeted)
        delta = (images - clean).add_(task.norm.steepest(gradient), alpha=step.size)
        stepped = task.norm.project(delta, task.eps).add_(clean).clamp_(0, 1)
        if step.settled_share:
            recent = torch.cat([recent[:, 1:], margins[:, None]], 1)
        if count % steering.steps_between_checks == 0:
            if (crossed := margins > 0).any():
                broken[rows[crossed]] = task.confirmed(images[crossed], rows[crossed])
            done = broken[rows]
            if step.settled_share:
                done |= _settled(recent, step.settled_share, images, stepped)
            if done.any():
                found[rows[done]] = images[done]
                going = (~done).nonzero()[:, 0]
                rows, clean, goals, stepped, recent = (
                    each[going] for each in (rows, clean, goals, stepped, recent)
                )
        images = stepped
        if not len(rows):
            break
    found[rows] = images
    return started[~broken[started]]


def _settled(recent: Tensor, share: float, images: Tensor, stepped: Tensor) -> Tensor:
    """A saturated model's margin is flat too, so it must also go down, or the image stand still."""
    low, high = recent.aminmax(dim=1)
    settled = (high - low < -high * share) & (recent.diff() < 0).any(1)
    flat = recent[:, -1] == recent[:, -2]
    settled[flat] |= (stepped[flat] - images[flat]).flatten(1).abs().amax(1) < 1e-7
    return settled
