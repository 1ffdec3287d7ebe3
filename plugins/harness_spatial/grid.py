"""The grid search of Engstrom et al."""

import math

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Task, attack
from harness.search import decide


@attack(norms=["spatial"], gradient=False, metered=True, counts=["angles", "shifts", "shifts"])
def grid(task: Task, *, angles: PositiveInt = 31, shifts: PositiveInt = 5) -> Tensor:
    """Tries every pose of an even grid, the outermost first."""
    axes = (torch.linspace(-1, 1, count) * (count > 1) for count in (angles, shifts, shifts))
    reach = task.transformation.reach(task.eps, torch.empty(0))
    steps = (torch.cartesian_prod(*axes) * (reach > 0)).unique(dim=0)
    poses = steps[steps.norm(dim=1).argsort(descending=True, stable=True)] * reach
    found = task.threat.unchanged(task.images)
    highest = torch.full_like(found[:, 0], -math.inf)
    rows = torch.arange(len(found), device=found.device)
    for pose in poses.to(found):
        outputs, criterion = task.ask(pose.expand(len(rows), -1), rows), task.criterion[rows]
        won = criterion.is_met(decide(outputs))
        if task.model.random:  # One draw settles nothing.
            won.zero_()
        margins = criterion.margin(outputs).masked_fill(won, math.inf)
        better = margins > highest[rows]
        found[rows[better]], highest[rows[better]] = pose, margins[better]
        if not len(rows := rows[~won & (task.queries_left[rows] > 0)]):
            break
    return found
