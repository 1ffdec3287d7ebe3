"""Gradient ascent, for more parameters than a cover can fill."""

from functools import partial

import torch
from torch import Tensor

from harness.search import gradient_if_any
from harness_attacks.draws import uniform
from harness_attacks.transformations.landscape import Landscape

RESTARTS, STEPS, MOMENTUM = 3, 20, 0.5
# As a share of each limit. The steps shrink from this to nothing.
FIRST_STEP = 0.7


def ascend(landscape: Landscape, effort: int, draws: int) -> bool:
    """Gives whether a gradient led anywhere, through both the model and the rendering."""
    task, has_moved = landscape.task, False
    for _ in range(effort * RESTARTS if task.model.differentiable else 0):
        points = 2 * uniform(task, len(task.images), landscape.dimensions) - 1
        velocity = torch.zeros_like(points)
        for step in range(STEPS):
            if not len(rows := landscape.is_open.nonzero()[:, 0]):
                return has_moved
            for batch in rows.split(landscape.steering.batch_size):
                gradient = gradient_if_any(partial(_margins, landscape, batch), points[batch])
                if gradient is None:
                    return False
                velocity[batch] = velocity[batch].lerp(gradient.nan_to_num(0, 0, 0), 1 - MOMENTUM)
            if not velocity.any():
                break
            has_moved = True
            points = (points + FIRST_STEP * (1 - step / STEPS) * velocity.sign()).clamp(-1, 1)
            landscape.explore(points[rows, None], rows, draws)
    return has_moved


def _margins(landscape: Landscape, rows: Tensor, points: Tensor) -> Tensor:
    outputs = landscape.steering.forward(landscape.images(points, rows))
    return landscape.margin(landscape.task.criterion[rows], outputs)
