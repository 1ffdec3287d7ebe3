"""Each image's margin as a function of the parameters, and the highest peaks found on it."""

import math
from functools import cached_property

import torch
from torch import Tensor

from harness import Task
from harness.search import (
    HUGE,
    Criterion,
    Steering,
    decide,
    logits_of_probabilities,
)
from harness_attacks.adaptive.scores import Scores

PEAKS = 3
# Points that are this near in every parameter lie on one peak.
PEAK_WIDTH = 0.3


class Landscape:
    """A *point* holds the parameters that may move, each as a share of its limit in [-1, 1]."""

    def __init__(self, task: Task) -> None:
        self.task, images = task, task.images
        reach = task.transformation.reach(task.eps, images)
        self._moving = reach.nonzero()[:, 0]
        self._reach, self.dimensions = reach[self._moving], len(self._moving)
        self._takes_logarithm = Scores.at_the_output(task.model).takes_log
        # With an output for "reject", the margin lies 1 lower until the class is wrong.
        self._boundary = -1 if task.model.rejects else 0
        # Of each image, the highest first.
        self.peaks = images.new_zeros(len(images), PEAKS, self.dimensions)
        self.heights = images.new_full((len(images), PEAKS), -math.inf)
        self.lowest = images.new_full((len(images),), math.inf)
        self.broken = torch.zeros_like(task.labels, dtype=torch.bool)

    @cached_property
    def steering(self) -> Steering:
        # Points are ranked by differences that bfloat16 would drown.
        return self.task.steering(bfloat16=False)

    @property
    def is_open(self) -> Tensor:
        return ~self.broken & (self.task.queries_left > 0)

    @property
    def is_flat(self) -> Tensor:
        return self.heights[:, 0] == self.lowest

    def is_within(self, share: float) -> Tensor:
        """Whether each image's gap to the boundary is at most that share of its margins' range."""
        highest = self.heights[:, 0]
        return self._boundary - highest <= share * (highest - self.lowest)

    def parameters(self, points: Tensor) -> Tensor:
        unchanged = points.new_zeros(len(points), len(self.task.transformation.limits(0)))
        return unchanged.index_copy(1, self._moving, points * self._reach)

    def images(self, points: Tensor, rows: Tensor) -> Tensor:
        clean = self.task.images.index_select(0, rows)
        return self.task.threat.images_of(self.parameters(points), clean)

    def margin(self, criterion: Criterion, outputs: Tensor) -> Tensor:
        logits = logits_of_probabilities(outputs) if self._takes_logarithm else outputs
        return criterion.margin(logits)

    def measure(self, points: Tensor, rows: Tensor, draws: int) -> tuple[Tensor, Tensor]:
        """For several points of each row: the mean margin, and the share of draws that succeed."""
        each = rows.repeat_interleave(points.shape[1] * draws)
        outputs = self._outputs(points.flatten(0, 1).repeat_interleave(draws, 0), each)
        criterion = self.task.criterion[each]
        won = criterion.is_met(decide(outputs)).to(points)
        margins = self.margin(criterion, outputs).clamp(-HUGE, HUGE)
        margins = margins.where(~margins.isnan(), (2 * won - 1) * HUGE)
        return margins.view(len(rows), -1, draws).mean(2), won.view(len(rows), -1, draws).mean(2)

    def explore(self, points: Tensor, rows: Tensor, draws: int = 1) -> None:
        """Tries several points for each row, and has the real model confirm the best success."""
        margins, shares = self.measure(points, rows, draws)
        self.lowest[rows] = self.lowest[rows].minimum(margins.amin(1))
        self._keep_peaks(rows, points, margins)
        highest, best = margins.masked_fill(shares < 1, -math.inf).max(1)
        across = highest > -math.inf
        if self.task.meter:  # An image that is broken has none left, and costs no more.
            across &= self.task.queries_left[rows] == 0
        if not across.any():
            return
        rows, points = rows[across], points[across, best[across]]
        sure = self.task.confirmed(self.parameters(points), rows)
        self.peaks[rows[sure], 0], self.broken[rows[sure]] = points[sure], True

    def _outputs(self, points: Tensor, rows: Tensor) -> Tensor:
        """Rendered batch by batch, which bounds the memory and keeps the images in the cache."""
        is_inside, parts = self.task.threat.access == "gradients", []
        size = self.steering.batch_size if is_inside else self.task.model.profile.batch_size
        for batch, own in zip(points.split(size), rows.split(size), strict=True):
            if is_inside:
                parts.append(self.steering(self.images(batch, own)))
            else:
                parts.append(self.task.ask(self.parameters(batch), own))
        return torch.cat(parts)

    def _keep_peaks(self, rows: Tensor, points: Tensor, margins: Tensor) -> None:
        """Non-maximum suppression. A new point wins a tie, so that a search drifts on a plateau."""
        points = torch.cat([points, self.peaks[rows]], 1)
        margins = torch.cat([margins, self.heights[rows]], 1)
        for place in range(PEAKS):
            height, best = margins.max(1)
            peak = points.take_along_dim(best[:, None, None], 1)
            self.peaks[rows, place], self.heights[rows, place] = peak[:, 0], height
            margins = margins.masked_fill((points - peak).abs().amax(2) < PEAK_WIDTH, -math.inf)
