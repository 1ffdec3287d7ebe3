"""Where to look next: evenly over all that is allowed, or around the peaks found so far."""

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from harness import Task
from harness_attacks.draws import uniform

# Up to this many corners are all tried, before anything else.
MOST_CORNERS = 32
# The even cover overhangs the limits by this factor, so that much of it lands on them.
OVERHANG = 1.75
SHORTEST_MOVE, LONGEST_MOVE = 0.12, 1.0


class Cover:
    """An endless sequence of points, even at any length. Most worst cases lie on the limits."""

    def __init__(self, task: Task, dimensions: int) -> None:
        self._task, self._dimensions = task, dimensions
        self._sobol = SobolEngine(min(dimensions, SobolEngine.MAXDIM))
        # Each image has the sequence turned by its own offset, so that none shares another's gaps.
        self._offsets = uniform(task, len(task.images), 1, dimensions)
        self.corners = min(2**dimensions, MOST_CORNERS)
        self._drawn = 0

    def draw(self, rows: Tensor, count: int) -> Tensor:
        offsets, first = self._offsets[rows], self._drawn
        self._drawn += count
        places = torch.arange(first, self._drawn, device=rows.device)[:, None]
        axes = torch.arange(self._dimensions, device=rows.device)
        even = self._sobol.draw(count).to(offsets)[:, axes % self._sobol.dimension]
        points = (2 * ((even + offsets) % 1) - 1).mul_(OVERHANG).clamp_(-1, 1)
        if 2**self._dimensions > self.corners:
            return points.where(places >= self.corners, points.sign())
        return points.where(places >= self.corners, 1 - 2 * (places // 2**axes % 2))


def around(task: Task, peaks: Tensor, count: int) -> Tensor:
    """Neighbours of each row's peaks, most of the highest. Every scale of move is as likely."""
    rows, choices, dimensions = peaks.shape
    pick, length, share = uniform(task, 3, rows, count, 1)
    starts = peaks.take_along_dim((choices * pick.square()).long(), 1)
    turn, step = uniform(task, 2, rows, count, dimensions)
    moving = turn <= turn.amin(2, keepdim=True).maximum(dimensions**-share)
    step = (2 * step - 1) * SHORTEST_MOVE * (LONGEST_MOVE / SHORTEST_MOVE) ** length
    # From a limit, a move outward would only repeat the point.
    step = step.where(starts.abs() < 1, -starts * step.abs())
    return torch.clamp(starts + moving * step, -1, 1)
