"""Each image's best candidate over all searches so far, and how near each class has come."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from harness import Task
from harness.search import HUGE, Classifier, Search, decide
from harness_attacks.adaptive.oracle import Oracle

RECENT_SUCCESSES = 16
# Within this share of the scores' deviation, rounding could give a margin the wrong sign.
NEAR_A_TIE = 0.01
# On a CPU a batch of this many multiplications, or this many rows, costs little more than one row.
CHEAP_BATCH, CHEAP_ROWS = 2**27, 16
# In multiplications per image.
LARGE_MODEL = 10**9
LONG_SHOT_SHARE = 1 / 4
# A gap is within reach if it is at most this multiple of what one of the last few runs gained.
REACH, REMEMBERED_RUNS = 3, 3


def fewest_rows(model: Classifier) -> int:
    """The smallest batch that is worth a run."""
    rows = CHEAP_BATCH // max(model.profile.multiplications, 1)
    return min(max(rows, 4), CHEAP_ROWS) if model.device.type == "cpu" else CHEAP_ROWS


def fewest_long_shots(model: Classifier, remaining: int) -> int:
    """The rows of a run with nothing in reach. No row of a costly model comes for free on a CPU."""
    if model.device.type == "cpu" and model.profile.multiplications >= LARGE_MODEL:
        return min(math.ceil(LONG_SHOT_SHARE * remaining), fewest_rows(model))
    return fewest_rows(model)


class Incumbents:
    """`rows` are indices into the task's images, in which an image may repeat."""

    def __init__(self, task: Task, oracle: Oracle) -> None:
        self.task, self.oracle = task, oracle
        self.best = task.images.clone()
        # Infinite for a broken image.
        self.margins = task.images.new_full((len(task.images),), -math.inf)
        self.broken = torch.zeros_like(self.margins, dtype=torch.bool)
        self.broken_by: dict[str, int] = {}
        self.stage_per_image: list[str | None] = [None] * len(task.images)
        self._successes: list[int] = []
        # Per image and class: the best lead over the label, and the searches aimed at that class.
        aims = 1 if task.targeted else task.model.classes
        self._leads = self.margins[:, None].repeat(1, aims)
        self._tries = torch.zeros_like(self._leads)
        self._gains: deque[float] = deque(maxlen=REMEMBERED_RUNS)

    @property
    def remaining(self) -> int:
        return int((~self.broken).sum())

    @property
    def fewest_rows(self) -> int:
        return fewest_rows(self.task.model)

    @contextmanager
    def measuring_gain(self) -> Iterator[None]:
        """Remembers the most that any image comes nearer to its boundary meanwhile."""
        gaps = self.gaps
        yield
        self._gains.append(float((gaps - self.gaps).nan_to_num(0).max()))

    @property
    def gaps(self) -> Tensor:
        """How far each image is from being broken."""
        return (-self.margins).clamp(min=0)

    def take(self, stage: str, rows: Tensor, search: Search) -> None:
        """Takes over what a search that started on `rows` has found."""
        self._retire(stage, rows[search.successes], search.best[search.successes])
        self.offer(stage, rows, search.best)

    def offer(self, stage: str, rows: Tensor, candidates: Tensor) -> None:
        """Measures candidates on the oracle, since a surrogate's scores differ. Keeps the best."""
        task, scores, left = self.task, self.oracle.scores, ~self.broken[rows]
        rows, candidates = rows[left], candidates[left]
        if not len(rows):
            return
        outputs = self.oracle(candidates)
        margins = scores.margin(task.criterion[rows], outputs)
        if not task.model.random:
            margins = self._signed_by_the_judge(rows, candidates, margins, outputs)
        won = (margins > 0).nonzero()[:, 0]
        won = won[task.confirmed(candidates[won], rows[won])]
        self._retire(stage, rows[won], candidates[won])

        self.margins.scatter_reduce_(0, rows, margins, "amax")
        wins = (margins == self.margins[rows]) & ~self.broken[rows]
        # One at a time, because a tie between an image's rows must not mix their pixels.
        for index, row in zip(wins.nonzero()[:, 0].tolist(), rows[wins].tolist(), strict=True):
            self.best[row] = candidates[index]

        leads = margins[:, None]
        if not task.targeted:
            leads = scores(outputs)[:, : task.model.classes].nan_to_num(0)
            # What a rejection takes from the best class's lead, it takes from every class's.
            taken = (
                (task.criterion[rows].lead(leads) - margins)[:, None] if task.model.rejects else 0
            )
            leads = leads - leads.gather(1, task.labels[rows, None]) - taken
        self._leads.scatter_reduce_(0, rows[:, None].expand_as(leads), leads, "amax")

    def _retire(self, stage: str, rows: Tensor, confirmed: Tensor) -> None:
        self.broken_by.setdefault(stage, 0)
        for row, image in zip(rows.tolist(), confirmed, strict=True):
            if self.stage_per_image[row] is None:
                self.best[row], self.stage_per_image[row] = image, stage
                self.broken_by[stage] += 1
                self._successes.append(row)
        self.broken[rows], self.margins[rows] = True, math.inf

    def _signed_by_the_judge(
        self, rows: Tensor, candidates: Tensor, margins: Tensor, outputs: Tensor
    ) -> Tensor:
        """Near zero the real decision gives the sign: a tie goes to the first class."""
        close = margins.abs() <= NEAR_A_TIE * self.oracle.scores(outputs).std(1)
        if close.any():
            decisions = decide(self.task.model.predict(candidates[close]))
            size = margins[close].abs().clamp(min=1e-30)
            margins[close] = size.where(self.task.criterion[rows[close]].is_met(decisions), -size)
        return margins

    def nearest(self) -> Tensor:
        """The images that are left, those nearest a boundary first."""
        order = self.margins.abs().argsort(stable=True)
        return order[~self.broken[order]]

    def rivals(self, rows: Tensor, count: int) -> Tensor:
        """The `count` wrong classes that have come nearest, for each row."""
        leads = self._leads[rows].scatter(1, self.task.labels[rows, None], -math.inf)
        return leads.topk(min(count, leads.shape[1] - 1)).indices

    def within_reach(self) -> int:
        """How many pairs of image and class could be broken by a gain like the recent ones."""
        return int((self._pair_gaps() <= REACH * max(self._gains, default=HUGE)).sum())

    def _pair_gaps(self) -> Tensor:
        # The small constant lets the tries rotate among pairs that sit exactly on a boundary.
        gaps = self._leads.abs() + 1e-20
        gaps[self.broken] = math.inf
        return gaps if self.task.targeted else gaps.scatter_(1, self.task.labels[:, None], math.inf)

    def most_promising(self, count: int) -> tuple[Tensor, Tensor | None]:
        """Rows and the class to aim each at, best first. A pair loses promise with each try."""
        gaps = self._pair_gaps() * (1 + self._tries)
        pairs = gaps.flatten().argsort(stable=True)[: min(count, int(gaps.isfinite().sum()))]
        self._tries.view(-1)[pairs] += 1
        width = gaps.shape[1]
        return pairs // width, None if self.task.targeted else pairs % width

    def recent_perturbations(self) -> Tensor:
        """What broke the last few images, which were the hardest."""
        rows = self._successes[-RECENT_SUCCESSES:]
        return self.best[rows] - self.task.images[rows]
