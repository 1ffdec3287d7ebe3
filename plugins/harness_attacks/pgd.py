"""Projected gradient descent, after Madry et al."""

import math
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness import Number, Steering, Task, attack, margin


@attack()
def pgd(
    task: Task,
    *,
    steps: PositiveInt = 40,
    step_size: Annotated[Number, Field(gt=0)] | None = None,
    restarts: PositiveInt = 1,
    random_start: bool = True,
) -> Tensor:
    """Projected gradient descent. An image stops as soon as it is broken."""
    step = task.step_size(step_size, steps)
    steering, found = task.steering(), task.images.clone()
    rows = torch.arange(len(found), device=found.device)
    for _ in range(restarts):
        if len(rows):
            rows = _descend(task, steering, found, rows, steps, step, random_start)
    return found


def _descend(
    task: Task,
    steering: Steering,
    found: Tensor,
    rows: Tensor,
    steps: int,
    step: float,
    random_start: bool,
) -> Tensor:
    """Writes each row's last image into `found`, and returns the rows that are not broken."""
    norm, targeted = task.norm, task.targeted

    def loss(outputs: Tensor, goals: Tensor) -> Tensor:
        """Has the cross-entropy's gradient direction, and does not vanish on confident images."""
        column = goals[:, None]
        rivals = outputs.scatter(1, column, -math.inf).logsumexp(1)
        lead = outputs.gather(1, column)[:, 0] - rivals
        return lead if targeted else -lead

    clean, goals = task.images[rows], task.goals[rows]
    images = clean
    if random_start:
        images = (clean + norm.random(clean, task.eps, task.generator)).clamp_(0, 1)
    for _ in range(steps):
        outputs, gradient = steering.gradient(images, loss, goals)
        done = margin(outputs, goals, targeted=targeted) > 0
        if done.any():
            done[done.clone()] = task.confirmed(images[done], rows[done])
            found[rows[done]] = images[done]
            rows, clean, goals, images, gradient = (
                each[~done] for each in (rows, clean, goals, images, gradient)
            )
            if not len(rows):
                return rows
        delta = (images - clean).add_(norm.steepest(gradient), alpha=step)
        images = norm.project(delta, task.eps).add_(clean).clamp_(0, 1)
    found[rows] = images
    return rows[~task.confirmed(images, rows)]
