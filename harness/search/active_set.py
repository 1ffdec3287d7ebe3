"""The rows of a batched search that are still going, and each row's best point so far."""

import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from harness.models.devices import copy_where, steps_between_checks


class ActiveSet:
    """Rows leave between steps, so that within a step everything lines up.

    `rows`, `points` and all of `state` hold only the rows that are still going. A value of `state`
    is anything that a tensor of rows can index. `best` and `best_scores` hold every row.

    Learning which rows are finished makes the host wait for a GPU. So they leave only at steps
    where `checking` is true: every one on a CPU, or else as `check_every` says.
    """

    def __init__(
        self, start: Tensor, rows: Tensor | None = None, check_every: int = 0, **state: Any
    ) -> None:
        for name, value in state.items():
            if not hasattr(value, "__getitem__"):
                raise TypeError(f"expected the state '{name}' to be a tensor with an entry per row")
        self.points, self.state = start, SimpleNamespace(**state)
        self.places = torch.arange(len(start), device=start.device)
        self.rows = self.places if rows is None else rows
        self.best, self.best_scores = start.clone(), start.new_full((len(start),), -math.inf)
        self.checking = True
        self._check_every = check_every or steps_between_checks(start.device)
        self._finished: Tensor | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def steps(self, count: int) -> Iterator[int]:
        """Counts the steps, and ends early when no row is left."""
        for step in range(count):
            if not len(self):
                break
            self.checking = (step + 1) % self._check_every == 0 or step + 1 == count
            yield step
            if self.checking and (finished := self._finished) is not None:
                self._finished = None
                if finished.any():
                    self._keep((~finished).nonzero()[:, 0])
        self.checking = True

    def offer(self, points: Tensor, scores: Tensor) -> None:
        """Keeps each point that scores at least as high as its row's best. A NaN is no offer."""
        known = self.best_scores.index_select(0, self.places)
        copy_where(scores >= known, points, self.best, self.places)
        self.best_scores.index_copy_(0, self.places, known.fmax(scores))

    def finish(self, rows: Tensor) -> None:
        """The rows where this mask is true leave at the next check."""
        self._finished = rows if self._finished is None else rows | self._finished

    def _keep(self, kept: Tensor) -> None:
        def taken(values: Any) -> Any:
            # Several times as fast as indexing, which only other kinds of state need.
            return values.index_select(0, kept) if isinstance(values, Tensor) else values[kept]

        self.points, self.rows, self.places = map(taken, (self.points, self.rows, self.places))
        self.state = SimpleNamespace(
            **{name: taken(each) for name, each in vars(self.state).items()}
        )
