"""Where each image stands: its best candidate so far, and how near each class has come."""

import math

import torch
from torch import Tensor

from harness import Task, decide
from harness_strongest.guides import Gauge

RECENT_SUCCESSES = 16


class Standings:
    """A search works on `rows`, indices into the task's images, in which an image may repeat."""

    def __init__(self, task: Task, gauge: Gauge) -> None:
        self.task, self.gauge = task, gauge
        self.best = task.images.clone()
        self.margins = task.images.new_full((len(task.images),), -math.inf)
        self.broken = torch.zeros_like(self.margins, dtype=torch.bool)
        self.broken_by: list[str | None] = [None] * len(task.images)
        self.stage = ""
        self._successes: list[int] = []
        # Per image and class: the best lead over the label, and the searches aimed at that class.
        aims = 1 if task.targeted else task.model.classes
        self._leads = self.margins[:, None].repeat(1, aims)
        self._tries = torch.zeros_like(self._leads)

    @property
    def remaining(self) -> int:
        return int((~self.broken).sum())

    def claim(self, rows: Tensor, candidates: Tensor) -> None:
        """Retires the images whose candidate the real model confirms."""
        confirmed = self.task.confirmed(candidates, rows)
        for row, candidate in zip(rows[confirmed].tolist(), candidates[confirmed], strict=True):
            if self.broken_by[row] is None:
                self.best[row], self.broken[row], self.broken_by[row] = candidate, True, self.stage
                self._successes.append(row)

    def offer(self, rows: Tensor, candidates: Tensor) -> Tensor:
        """Measures the candidates that a search ended with, keeps the best, and returns margins."""
        task, scores = self.task, self.gauge.scores
        outputs = self.gauge.outputs(candidates)
        margins = scores.margin(outputs, task.goals[rows], task.targeted)
        if not task.model.random:
            margins = self._signed_by_the_judge(rows, candidates, margins, outputs)
        self.claim(rows[margins > 0], candidates[margins > 0])

        self.margins.scatter_reduce_(0, rows, margins, "amax")
        wins = (margins == self.margins[rows]) & ~self.broken[rows]
        # One at a time, because a tie between an image's rows must not mix their pixels.
        for index, row in zip(wins.nonzero()[:, 0].tolist(), rows[wins].tolist(), strict=True):
            self.best[row] = candidates[index]

        leads = margins[:, None]
        if not task.targeted:
            leads = scores(outputs).nan_to_num(0)
            leads = leads - leads.gather(1, task.labels[rows, None])
        self._leads.scatter_reduce_(0, rows[:, None].expand_as(leads), leads, "amax")
        return margins

    def _signed_by_the_judge(
        self, rows: Tensor, candidates: Tensor, margins: Tensor, outputs: Tensor
    ) -> Tensor:
        """Near zero the real decision gives the sign: a tie goes to the first class."""
        task = self.task
        close = margins.abs() <= 0.01 * self.gauge.scores(outputs).std(1)
        if close.any():
            hits = decide(task.model.predict(candidates[close])) == task.goals[rows[close]]
            size = margins[close].abs().clamp(min=1e-30)
            margins[close] = size.where(hits == task.targeted, -size)
        return margins

    def nearest(self) -> Tensor:
        """The images still standing, those nearest a boundary first."""
        order = self.margins.abs().argsort(stable=True)
        return order[~self.broken[order]]

    def rivals(self, rows: Tensor, count: int) -> Tensor:
        """The `count` wrong classes that have come nearest, for each row."""
        leads = self._leads[rows].scatter(1, self.task.labels[rows, None], -math.inf)
        return leads.topk(min(count, leads.shape[1] - 1)).indices

    def most_promising(self, count: int) -> tuple[Tensor, Tensor | None]:
        """Rows and the class to aim each at, best first. A pair loses promise with each try."""
        # The small constant lets the tries rotate among pairs that sit exactly on a boundary.
        gaps = (self._leads.abs() + 1e-20) * (1 + self._tries)
        gaps[self.broken] = math.inf
        if not self.task.targeted:
            gaps.scatter_(1, self.task.labels[:, None], math.inf)
        pairs = gaps.flatten().argsort(stable=True)[: min(count, int(gaps.isfinite().sum()))]
        self._tries.view(-1)[pairs] += 1
        width = gaps.shape[1]
        return pairs // width, None if self.task.targeted else pairs % width

    def recent_perturbations(self) -> Tensor:
        """What broke the last few images, which were the hardest."""
        rows = self._successes[-RECENT_SUCCESSES:]
        return self.best[rows] - self.task.images[rows]
