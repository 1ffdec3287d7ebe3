"""One search loop for every attack: it follows the real model, and stops each image that is won."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from harness.judging.criteria import HUGE, Criterion
from harness.search.active_set import ActiveSet
from harness.search.steering import Steering
from harness.search.task import Task
from harness.threats.threat import Region

# `loss(criterion, outputs, *per_row)` gives a value for each row, to be raised.
Loss = Callable[..., Tensor]


class Search(ActiveSet):
    """A search on `rows` of the task, which may repeat, from `start` or the clean images.

    `margin` tells from the steered outputs how near each row is. A row that seems to be across is
    tried on the real model, and once that confirms it, all rows of its image leave. Of the points
    that are not across, the best is the one with the highest `rank`, by default the margin.
    """

    def __init__(
        self,
        task: Task,
        rows: Tensor | None = None,
        *,
        start: Tensor | None = None,
        steering: Steering | None = None,
        margin: Loss = Criterion.margin,
        rank: Loss | None = None,
        **state: Any,
    ) -> None:
        rows = torch.arange(len(task.images), device=task.images.device) if rows is None else rows
        super().__init__(task.images[rows] if start is None else start, rows, **state)
        self.task, self.criterion = task, task.criterion[rows]
        self._margin, self._rank = margin, rank
        if steering:
            self.steering = steering
        # What the steered model gave for the last gradient.
        self.outputs = self.points.new_empty(0)
        # Of the points that were observed last.
        self.margins = self.best_scores.clone()
        # For each image of the task.
        self.broken = torch.zeros_like(task.labels, dtype=torch.bool)
        # The places in `best` that the real model has confirmed, in that order.
        self.successes = self.places[:0]

    @cached_property
    def steering(self) -> Steering:
        return self.task.steering()

    @cached_property
    def region(self) -> Region:
        return self.task.region[self.rows]

    def gradient(
        self,
        loss: Loss = Criterion.margin,
        *per_row: Tensor,
        at: Tensor | None = None,
        observed: bool = True,
    ) -> Tensor:
        """At the current points, or `at` others, which are then `observed` as candidates.

        For a random model it is the expectation over transformation (EOT): a mean over draws.
        """
        points = self.points if at is None else at
        self.outputs, gradient = self.steering.gradient(
            points,
            lambda outputs, criterion, *rest: loss(criterion, outputs, *rest),
            self.criterion,
            *per_row,
        )
        if observed:
            self.observe(points, self.outputs)
        return gradient

    def step(self, gradient: Tensor, size: float) -> None:
        """Moves the points `size` up the gradient, in the threat's geometry, and projects them."""
        self.points = self.region.step(self.points, gradient, size)

    def observe(self, points: Tensor, outputs: Tensor) -> None:
        """Keeps the best of these points, and confirms those that seem to have won."""
        self.margins = self._margin(self.criterion, outputs)
        scores = self.margins
        if self._rank:
            scores = self._rank(self.criterion, outputs).masked_fill(scores > 0, HUGE)
        self.offer(points, scores)
        if self.checking and (across := self.margins > 0).any():
            won = across.nonzero()[:, 0]
            won = won[self.task.confirmed(points[won], self.rows[won])]
            places = self.places[won]
            self.best[places], self.best_scores[places] = points[won], math.inf
            self.broken[self.rows[won]] = True
            self.successes = torch.cat([self.successes, places])
            self.finish(self.broken[self.rows])

    def result(self) -> Tensor:
        """Each row's best point, counting the one that its last step led to."""
        if len(self):
            self.observe(self.points, self.steering.expected(self.points))
        return self.best

    def _keep(self, kept: Tensor) -> None:
        if "region" in vars(self):
            self.region = self.region[kept]
        self.criterion, self.margins = self.criterion[kept], self.margins[kept]
        super()._keep(kept)
