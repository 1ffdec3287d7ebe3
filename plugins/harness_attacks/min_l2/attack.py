"""`min-l2`: choose a class, walk its boundary on the fast copy, and land on the real model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Task, attack
from harness.search import NORMS, Steering, round_to_8_bits
from harness_attacks.line_search import onto_boundary
from harness_attacks.min_l2.scores import Scores
from harness_attacks.min_l2.walk import Step, Walk

L2 = NORMS["l2"]
FIRST_SHRINK, LAST_SHRINK = 0.3, 0.01
# The noise's length at the start, as a multiple of the perturbation's.
BLUR = 2.0
MOMENTUM = 0.7
LANDING_STEPS = 30
AUDITION_STEPS = 8
RANDOM_STARTS = 64
FIRST_OVERSHOOT, OVERSHOOT_GROWTH = 5e-4, 1.3
AUDITION = Step(shrink=FIRST_SHRINK, reach=2, overshoot=0, momentum=0.3, softness=1, spread=1)
LANDING = Step(shrink=0, reach=0.05, overshoot=0, momentum=0.3, softness=0, spread=0.1)


class Pace(NamedTuple):
    """The longest move as a multiple of the shrink, and the softness at the start and its span."""

    reach: float
    softness: float
    soft_share: float


USUAL = Pace(reach=3.0, softness=1.0, soft_share=0.5)
# For an image that got stuck short of the boundary, as it can behind a saturated bit.
BOLD = Pace(reach=6.0, softness=2.0, soft_share=0.9)


@attack(norms=("l2",), kind="minimal")
def min_l2(
    task: Task, *, steps: PositiveInt = 100, rivals: PositiveInt = 9, eight_bit: bool = False
) -> Tensor:
    """The smallest L2 perturbation that it can find, with nothing to tune.

    Without a target, a few steps toward each of the nearest `rivals` pick the class to go for.
    With `eight_bit` the images have 8-bit pixels, so they stay adversarial when saved.
    """
    scores = Scores.of(task.model, task.images)
    view = scores.logits.view
    snap = round_to_8_bits if eight_bit else torch.clone
    search = _Search(task, scores, task.steering(view), task.steering(view, copy=False), snap)
    rows = torch.arange(len(task.images), device=task.images.device)
    raised = search.nearest_rivals(rows, rivals) if task.targets is None else task.targets
    found = task.images.clone()
    for pace in (USUAL, BOLD):
        walk = Walk(task, rows, task.images[rows], raised[rows])
        found[rows], won = search.run(walk, steps, pace)
        if not len(rows := rows[~won]):
            return found
    task.notes["restarted"] = len(rows)
    search.restart(rows, found, steps)
    return found


@dataclass(frozen=True)
class _Search:
    task: Task
    scores: Scores
    fast: Steering
    exact: Steering
    snap: Callable[[Tensor], Tensor]

    def nearest_rivals(self, rows: Tensor, count: int) -> Tensor:
        """The class with the second best score is often not the one with the nearest boundary."""
        task = self.task
        rivals = self.scores.logits.nearest_wrong(self.fast(task.images), task.labels, count)
        lengths = []
        for rival in rivals.T:
            walk = Walk(task, rows, task.images, rival)
            for step in range(AUDITION_STEPS):
                softness = max(0.0, 1 - 2 * step / AUDITION_STEPS)
                shrink = FIRST_SHRINK * (1 - step / (AUDITION_STEPS - 1))
                pace = AUDITION._replace(shrink=shrink, softness=softness)
                walk.advance(self.fast, self.scores, pace, walk.points)
            stuck = walk.length == 0
            lengths.append(walk.length.masked_fill(stuck, math.inf))
        return rivals[rows, torch.stack(lengths).argmin(0)]

    def run(self, walk: Walk, steps: int, pace: Pace) -> tuple[Tensor, Tensor]:
        self._descend(walk, steps, pace)
        clean, rows = walk.state.clean, walk.rows
        return onto_boundary(clean, self._land(walk), rows, self.task.confirmed, self.snap)

    def restart(self, rows: Tensor, found: Tensor, steps: int) -> None:
        """Where the gradient led nowhere, comes from the other side: an image that already wins."""
        task = self.task
        noise = task.images.new_empty(RANDOM_STARTS, *task.images.shape[1:])
        pool = self.snap(torch.cat([task.images, noise.uniform_(generator=task.generator)]))
        decisions = task.model.predict(pool).argmax(1)
        wins = task.criterion[rows].is_met(decisions[:, None]).T
        distances = torch.cdist(task.images[rows].flatten(1), pool.flatten(1))
        nearest = distances.masked_fill(~wins, math.inf).argmin(1)[wins.any(1)]
        rows = rows[wins.any(1)]
        if not len(rows):
            return
        clean = task.images[rows]
        start, started = onto_boundary(clean, pool[nearest], rows, task.confirmed, self.snap)
        end, won = self.run(Walk(task, rows, start, decisions[nearest]), steps, USUAL)
        better = won & (~started | (L2.size(end - clean) < L2.size(start - clean)))
        found[rows] = torch.where(better.view(-1, 1, 1, 1), end, start)

    def _descend(self, walk: Walk, steps: int, pace: Pace) -> None:
        """Gradients come from noisy copies of the image, in opposite pairs, under fading noise.

        That smooths the creases of a ReLU network, in which an exact gradient gets caught.
        """
        noise = torch.empty_like(walk.points[:1])  # The walks are apart, so they can share it.
        for count in range(steps):
            done = count / max(1, steps - 1)
            left = (1 + math.cos(math.pi * done)) / 2
            shrink = LAST_SHRINK + (FIRST_SHRINK - LAST_SHRINK) * left
            step = Step(
                shrink=shrink,
                reach=pace.reach * shrink,
                overshoot=0.0,
                momentum=MOMENTUM,
                softness=pace.softness * max(0.0, 1 - done / pace.soft_share),
                spread=0.1 + 2 * (1 - done) ** 2,
            )
            at = walk.points
            if blur := BLUR * max(0.0, 1 - done / 0.85) ** 2:
                noise = noise.neg_() if count % 2 else noise.normal_(generator=self.task.generator)
                deviation = walk.length * (blur / math.sqrt(noise[0].numel()))
                at = torch.addcmul(at, noise, deviation.view(-1, 1, 1, 1))
            walk.advance(self.fast, self.scores, step, at)

    def _land(self, walk: Walk) -> Tensor:
        """Aims ever farther past the real model's boundary, until each image is across."""
        for count in walk.steps(LANDING_STEPS):
            overshoot = FIRST_OVERSHOOT * OVERSHOOT_GROWTH**count
            at = self.snap(walk.points)
            step = LANDING._replace(reach=LANDING.reach + 2 * overshoot, overshoot=overshoot)
            outputs = walk.advance(self.exact, self.scores, step, at)
            across = self.task.criterion[walk.rows].margin(self.scores.logits.decode(outputs)) > 0
            # The first point across is the best, and until then the latest.
            walk.offer(at, torch.where(across, -float(count), -math.inf))
            walk.finish(across)
        return walk.best
