"""Projected gradient descent, after Madry et al."""

import math
from functools import partial
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness import Number, Steering, Task, attack, margin

OPENING_STEPS = 10
LONGEST_CIRCLE = 16
SIGNATURE = 4


class Step(NamedTuple):
    size: float
    opening: bool


@attack()
def pgd(
    task: Task,
    *,
    steps: PositiveInt = 40,
    step_size: Annotated[Number, Field(gt=0)] | None = None,
    restarts: PositiveInt = 1,
    random_start: bool = True,
) -> Tensor:
    """Projected gradient descent. An image stops once it is broken or walks in a circle.

    The opening steps climb the cross-entropy, which weighs every rival class, and shrink from eps
    to their usual size. The rest climb the margin to the best rival. `step_size` fixes all sizes.
    """
    size, opening = task.step_size(step_size, steps), min(OPENING_STEPS, math.ceil(steps / 2))
    first = step_size or max(size, task.eps)
    schedule = [Step(first + (size - first) * count / opening, True) for count in range(opening)]
    schedule += [Step(size, False)] * (steps - opening)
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
    before = images.new_full((len(rows), LONGEST_CIRCLE, SIGNATURE), math.nan)
    # A few random projections of an image: far cheaper to keep and compare than the image.
    mix = images.new_empty(images[0].numel(), SIGNATURE).normal_(generator=task.generator)
    for count, step in enumerate(schedule):
        loss = partial(_cross_entropy if step.opening else margin, targeted=task.targeted)
        outputs, gradient = steering.gradient(images, loss, goals)
        done = margin(outputs, goals, targeted=task.targeted) > 0
        checking = count % steering.steps_between_checks == 0
        if checking and done.any():
            broken[rows[done]] = task.confirmed(images[done], rows[done])
            done = broken[rows]
        delta = images - clean
        if not (step.opening or task.model.random):
            # Back where it has been, with the same step and loss, it can only repeat.
            signature = (delta.flatten(1) @ mix)[:, None]
            done |= ((signature - before).abs() < 1e-3 * step.size).all(2).any(1)
            before = torch.cat([before[:, 1:], signature], 1)
        if checking and done.any():
            found[rows[done]] = images[done]
            going = (~done).nonzero()[:, 0]
            rows, clean, goals, delta, gradient, before = (
                each[going] for each in (rows, clean, goals, delta, gradient, before)
            )
        delta.add_(task.norm.steepest(gradient), alpha=step.size)
        images = task.norm.project(delta, task.eps).add_(clean).clamp_(0, 1)
        if not len(rows):
            break
    found[rows] = images
    return started[~broken[started]]
