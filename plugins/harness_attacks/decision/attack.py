"""The plan of the search: a trial for each of a few wrong classes, and the rest for the nearest."""

from typing import NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from harness import Task, attack
from harness_attacks.decision.evolution import evolve
from harness_attacks.decision.flips import flip_signs
from harness_attacks.decision.noise import MOST_CELLS, Noise
from harness_attacks.decision.queries import Queries
from harness_attacks.decision.rays import Rays, Space
from harness_attacks.decision.starts import Starts, donors_of
from harness_attacks.diagnosis import Adaptation, Diagnosis

DECISION_NORMS = ("linf", "l2")
QUERIES = 10_000
# In queries for each cell of the image: a trial, and under L∞ the part of it before any flips.
TRIAL, EVOLUTION = 1.8, 0.5
# A trial on a tiny image still takes as long as for this many cells.
FEWEST_CELLS = 200
# The trials get at most this share of the queries.
TRIALS_SHARE, MOST_TRIALS = 0.6, 6
# Polishing can shorten a ray by about this factor, and another class by this much more at first.
POLISHING_GAIN, CLASS_GAIN = 1.3, 0.6
# Bounds the memory of a step, in which each image has some tens of candidates.
MOST_PIXELS = 2**19
# A search is rough if it found no way into a wanted class for more of the images.
STRANDED_SHARE = 0.05


class Outcome(NamedTuple):
    # A success, or else the point within the budget on the best ray.
    images: Tensor
    queries: Tensor
    adaptation: Adaptation


@attack(norms=DECISION_NORMS, gradient=False, counts=["queries"], reads_data=True)
def decision(task: Task, *, queries: PositiveInt = QUERIES) -> Tensor:
    """Needs only the class that the model decides on, at most `queries` times for each image."""
    found = search_by_decisions(task, queries, donors_of(task))
    spent = tuple(found.queries.tolist())
    task.notes.update(
        Diagnosis(adaptations=(found.adaptation,), queries_per_image=spent).as_notes()
    )
    return found.images


def search_by_decisions(task: Task, limit: int, donors: tuple[Tensor, Tensor]) -> Outcome:
    """`donors` are images with their labels, toward which a search may start."""
    at_once = max(MOST_PIXELS // task.images[0].numel(), 1)
    parts = [
        _Plan(Queries(task[first : first + at_once], limit), donors).run()
        for first in range(0, len(task.images), at_once)
    ]
    images, spent, stranded = map(torch.cat, zip(*parts, strict=True))
    return Outcome(images, spent, _appraisal(task, limit, float(stranded.float().mean())))


def _appraisal(task: Task, limit: int, stranded: float) -> Adaptation:
    """`rough-decisions` wherever the search is not known to come near one with gradients."""
    shortfalls = {
        f"{limit:,} queries are too few": limit < QUERIES,
        "the images are too large to search pixel by pixel": task.images[0].numel() > MOST_CELLS,
        "the model's randomness blurs each answer": task.model.random,
        f"no wanted class was found for {stranded:.0%} of the images": stranded > STRANDED_SHARE,
    }
    why = "searched by the model's decisions alone"
    if reasons := [reason for reason, holds in shortfalls.items() if holds]:
        return Adaptation(code="rough-decisions", why=f"{why}, but {' and '.join(reasons)}")
    return Adaptation(code="decisions", why=why)


class _Plan:
    def __init__(self, queries: Queries, donors: tuple[Tensor, Tensor]) -> None:
        self.queries, self.task, self.space = queries, queries.task, Space(queries)
        self.noise = Noise(self.space)
        self.starts = Starts(self.space, self.noise, donors)
        self.cells = max(self.noise.grid.cells, FEWEST_CELLS)
        # One flip is lost in a random model's noise.
        self.flips = self.space.is_box and not self.task.model.random

    def run(self) -> tuple[Tensor, Tensor, Tensor]:
        """The images, the queries that each took, and which are stranded without a ray."""
        task, queries, space = self.task, self.queries, self.space
        rows = torch.arange(len(task.images), device=task.images.device)
        goals = functional.one_hot(task.goals, task.model.classes + 1).bool()
        wanted = goals if task.targeted else ~goals
        at_budget = task.images.new_full((len(rows),), task.eps)
        # A clean image may be a success already.
        space.classes(rows, torch.zeros_like(task.images[:, None]), at_budget)
        best = self.starts.find(rows, wanted.clone(), insist=True)
        self._try_classes(best)
        best.wanted.copy_(wanted)
        going = self._going(best)
        best[going] = self._polish(best[going])
        last = space.points(rows, best.directions[:, None], at_budget)[:, 0]
        images = queries.found.where(queries.broken.view(-1, 1, 1, 1), last)
        return images, queries.spent, best.radii.isinf() & ~queries.broken

    def _going(self, rays: Rays) -> Tensor:
        return rays.radii.isfinite() & ~self.queries.is_over(rays.rows)

    def _try_classes(self, best: Rays) -> None:
        """A ray keeps to the class that it first meets, which often is not the nearest."""
        trials = min(int(TRIALS_SHARE * self.queries.limit / (TRIAL * self.cells)), MOST_TRIALS)
        going = self._going(best)
        best[going] = latest = self._trial(best[going])
        for done in range(1, trials):
            reach = self.task.eps * (POLISHING_GAIN + CLASS_GAIN / done)
            latest = latest[(self._going(best) & (best.radii < reach))[latest.rows]]
            if not len(latest.rows):
                return
            latest = self.starts.find(latest.rows, self._without_its_class(latest), insist=False)
            latest = self._trial(latest[self._going(latest)])
            better = latest[latest.radii < best.radii[latest.rows]]
            best[better.rows] = better

    def _trial(self, rays: Rays) -> Rays:
        total = int(TRIAL * self.cells)
        if not self.flips:
            return evolve(self.space, self.noise, rays, total)
        first = int(EVOLUTION * self.cells)
        rays = evolve(self.space, self.noise, rays, first)
        return flip_signs(self.space, self.noise.grid, rays, total - first)

    def _polish(self, rays: Rays) -> Rays:
        limit, age = self.queries.limit, int(TRIAL * self.cells)
        if self.flips:
            return flip_signs(self.space, self.noise.grid, rays, limit, patience=self.cells)
        return evolve(self.space, self.noise, rays, limit, age, patience=self.cells)

    def _without_its_class(self, rays: Rays) -> Tensor:
        """The wanted classes but the one that each ray leads to, unless no other is left."""
        reached = self.space.classes(rays.rows, rays.directions[:, None], 1.02 * rays.radii)
        classes = torch.arange(rays.wanted.shape[1], device=reached.device)
        untried = rays.wanted & (classes != reached)
        return untried.where(untried[:, :-1].any(1, keepdim=True), rays.wanted)
