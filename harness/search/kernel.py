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
        every = torch.arange(len(task.images), device=task.images.device)
        rows = every if rows is None else every[rows]
        super().__init__(task.images[rows] if start is None else start, rows, **state)
        self.task, self.criterion = task, task.criterion[rows]
        self._margin, self._rank, self._first_rows = margin, rank, rows
        if steering:
            self.steering = steering
        # What the steered model gave for the last gradient.
        self.outputs = self.points.new_empty(len(rows), 0)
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

    def step(self, gradient: Tensor, size: float | Tensor) -> None:
        """Moves the points `size` up the gradient, in the threat's geometry, and projects them."""
        self.points = self.region.step(self.points, gradient, size)

    def observe(self, points: Tensor, outputs: Tensor) -> None:
        """Keeps the best of these points, and confirms those that seem to have won."""
        # To the judge a NaN output is neither the label nor the target.
        undecided = -self.criterion.direction * HUGE
        scores = self.margins = self._margin(self.criterion, outputs).nan_to_num(undecided)
        if self._rank:
            scores = self._rank(self.criterion, outputs).masked_fill(scores > 0, HUGE)
        # Unless the real model confirms it, a NaN must not displace all later points.
        self.offer(points, scores.masked_fill(outputs.isnan().any(1), math.nan))
        if self.checking and (across := self.margins > 0).any():
            won = across.nonzero()[:, 0]
            won = won[self.task.confirmed(points[won], self.rows[won])]
            places = self.places[won]
            self.best[places], self.best_scores[places] = points[won], math.inf
            self.broken[self.rows[won]] = True
            self.successes = torch.cat([self.successes, places])
            self.finish(self.broken[self.rows])
        if self.task.meter:
            self.finish(self.task.queries_left[self.rows] == 0)

    def conclude(self) -> None:
        """Observes the points that the last step led to."""
        if len(self) and not self.task.meter:
            self.observe(self.points, self.steering.expected(self.points))
        elif self.task.queries_left[self.rows].any():
            self.observe(self.points, self.task.ask(self.points, self.rows))

    def result(self) -> Tensor:
        """Concludes, and gives each image of the task the best point of all its rows."""
        self.conclude()
        rows, scores, found = self._first_rows, self.best_scores, self.task.images.clone()
        top = scores.new_full((len(found),), -math.inf).scatter_reduce_(0, rows, scores, "amax")
        places = (scores == top[rows]).nonzero()[:, 0]
        # One place for each image, since a tie between its rows must not mix their pixels.
        chosen = rows.new_full((len(found),), -1).scatter_reduce_(0, rows[places], places, "amax")
        found[chosen >= 0] = self.best[chosen[chosen >= 0]]
        return found

    def _keep(self, kept: Tensor) -> None:
        if "region" in vars(self):
            self.region = self.region[kept]
        self.criterion, self.margins = self.criterion[kept], self.margins[kept]
        self.outputs = self.outputs[kept]
        super()._keep(kept)
