"""The only way from a decision-based search to the model: it counts each image's queries."""

import torch
from torch import Tensor

from harness import Task
from harness.search import decide

# A random model must be fooled this often in a row, so that luck is no success.
CONFIRMING_DRAWS = 32


class Queries:
    """Asks for decisions, at most `limit` for each image, and keeps each image's first success."""

    def __init__(self, task: Task, limit: int) -> None:
        self.task, self.limit = task, limit
        self.spent = torch.zeros_like(task.labels)
        self.broken = torch.zeros_like(task.labels, dtype=torch.bool)
        self.found = task.images.clone()

    def is_over(self, rows: Tensor) -> Tensor:
        return self.broken[rows] | (self.spent[rows] >= self.limit)

    def _decisions(self, rows: Tensor, points: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        """The decisions on `points[i, j]`, which belong to image `rows[i]`, where `asked`.

        Also where there is an answer: an image that is broken or out of queries gets none.
        """
        left = (self.limit - self.spent[rows]) * ~self.broken[rows]
        left = left.minimum(self.task.queries_left[rows])
        answered = asked & (asked.cumsum(1) <= left[:, None])
        self.spent[rows] += answered.sum(1)
        decisions = torch.zeros_like(answered, dtype=torch.int64)
        batch = points.flatten(0, 1) if answered.all() else points[answered]
        if len(batch):
            asking = rows[:, None].expand_as(answered)[answered]
            decisions[answered] = decide(self.task.ask(batch, asking))
        return decisions, answered

    def ask(self, rows: Tensor, points: Tensor, asked: Tensor, allowed: Tensor) -> Tensor:
        """The wrong or targeted class of each point, or -1 for any other and for no answer.

        Such a point is a success if its row of `points` is `allowed` by the threat.
        """
        decisions, fooled = self._fooled(rows, points, asked)
        won = (fooled.any(1) & allowed).nonzero()[:, 0]
        if len(won):
            self._confirm(rows[won], points[won, fooled[won].byte().argmax(1)])
        if self.task.threat.queries:  # The core may know of a success that this search does not.
            self.spent.masked_fill_(self.task.queries_left == 0, self.limit)
        # No class at all, as for a NaN, fools an untargeted search like one more class would.
        return (decisions % (self.task.model.classes + 1)).masked_fill_(~fooled, -1)

    def _fooled(self, rows: Tensor, points: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
        decisions, answered = self._decisions(rows, points, asked)
        return decisions, self.task.criterion[rows].is_met(decisions.T).T & answered

    def _confirm(self, rows: Tensor, points: Tensor) -> None:
        for _ in range(CONFIRMING_DRAWS if self.task.model.random else 0):
            again = torch.ones_like(rows[:, None], dtype=torch.bool)
            held = self._fooled(rows, points[:, None], again)[1][:, 0]
            rows, points = rows[held], points[held]
            if not len(rows):
                break
        self.found[rows], self.broken[rows] = points, True
