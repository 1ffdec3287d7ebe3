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
from harness_attacks.decision.spots import SPOT_QUERIES, add_spots
from harness_attacks.decision.starts import Starts, donors_of
from harness_attacks.diagnosis import Adaptation, Diagnosis
from harness_attacks.patch.by_decisions import search_patches

DECISION_NORMS = ("linf", "l2", "patch")
QUERIES = 10_000
# Under L∞, in queries for each cell of the image: a trial, and the part of it before any flips.
BOX_TRIAL, EVOLUTION = 1.8, 0.5
# Under L2 a trial is shorter, but has at least this many queries, and a start counts as this many.
BALL_TRIAL, SHORTEST_TRIAL, HEAD_START = 0.2, 400, 200
# Under L2 a ray's progress is judged at least this often.
BALL_PATIENCE = 2000
# A trial on a tiny image still takes as long as for this many cells.
FEWEST_CELLS = 200
# The trials get at most this share of the queries.
TRIALS_SHARE, MOST_TRIALS = 0.75, 5
# Rounds of spots follow each trial, unless the cells are too many for it to reach a local minimum.
SPOT_ROUNDS, MOST_SPOTTED_CELLS = 2, 1024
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


@attack(norms=DECISION_NORMS, gradient=False, metered=True, counts=["queries"], reads_data=True)
def decision(task: Task, *, queries: PositiveInt = QUERIES) -> Tensor:
    """Needs only the class that the model decides on, at most `queries` times for each image."""
    queries = min(queries, task.threat.queries or queries)
    found = search_by_decisions(task, queries, donors_of(task))
    spent = tuple(found.queries.tolist())
    task.notes.update(
        Diagnosis(adaptations=(found.adaptation,), queries_per_image=spent).as_notes()
    )
    return found.images


def search_by_decisions(task: Task, limit: int, donors: tuple[Tensor, Tensor]) -> Outcome:
    """`donors` are images with their labels, toward which a search may start."""
    if task.threat.name == "patch":
        found = search_patches(queries := Queries(task, limit), donors)
        return Outcome(found, queries.spent, _appraisal(task, limit, stranded=0))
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
        "under L2 it can stay well above a white-box search": task.threat.name == "l2",
        "with a patch it can stay well above a white-box search": task.threat.name == "patch",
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
        share = BOX_TRIAL if self.space.is_box else BALL_TRIAL
        self.trial = max(int(share * self.cells), SHORTEST_TRIAL)
        self.spots = self.cells <= MOST_SPOTTED_CELLS and not (
            self.space.is_box or self.task.model.random
        )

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
        """A ray keeps to the class and the basin that it first meets, seldom the nearest."""
        wanted, untried = best.wanted.clone(), best.wanted.clone()
        reached = self._trial(best, best[self._going(best)], age=0)
        # Under L2 the first trial is too short to settle its class. It only gives rays to lend.
        if self.space.is_box:
            untried &= ~reached
        # A short trial leaves a ray longer, the more cells it has to learn.
        slack = self.task.eps * max(self.cells / self.trial, 1) ** 0.5
        for done in range(1, MOST_TRIALS):
            near = best.radii < slack * (POLISHING_GAIN + CLASS_GAIN / done)
            if not len(rows := self._affording(best, near, self.trial)):
                return
            untried = untried.where(untried[:, :-1].any(1, keepdim=True), wanted)
            untried &= ~self._trial(best, self.starts.find(rows, untried[rows], insist=False))
            best.wanted.copy_(wanted)
            for _ in range(SPOT_ROUNDS if self.spots else 0):
                if len(rows := self._affording(best, near, SPOT_QUERIES)):
                    self._trial(best, add_spots(self.space, best[rows]))

    def _affording(self, best: Rays, near: Tensor, cost: int) -> Tensor:
        affords = self.queries.spent + cost <= TRIALS_SHARE * self.queries.limit
        return best.rows[self._going(best) & near & affords]

    def _trial(self, best: Rays, rays: Rays, age: int = HEAD_START) -> Tensor:
        """Turns and lends the rays, keeps the `best`, and marks the class that each row reached."""
        space, rays = self.space, rays[self._going(rays)]
        first = int(EVOLUTION * self.cells) if self.flips else self.trial
        rays = evolve(space, self.noise, rays, first, 0 if space.is_box else age)
        if self.flips:
            rays = flip_signs(space, self.noise.grid, rays, self.trial - first)
        best.take_nearer(rays)
        reached = torch.zeros_like(best.wanted)
        reached[rays.rows, self.starts.lend(rays)] = True
        return reached

    def _polish(self, rays: Rays) -> Rays:
        space, limit = self.space, self.queries.limit
        patience = self.cells if space.is_box else min(self.cells, BALL_PATIENCE)
        if self.flips:
            return flip_signs(space, self.noise.grid, rays, limit, patience)
        return evolve(space, self.noise, rays, limit, self.trial + HEAD_START, patience)
