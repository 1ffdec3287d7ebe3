"""`min-l2`: choose a class, walk its boundary on the fast copy, and land on the real model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Setting, Task, attack
from harness.search import NORMS, Steering, Work, round_to_8_bits
from harness_attacks.line_search import onto_boundary
from harness_attacks.min_l2.paces import BOLD, BRISK, CAREFUL, Pace
from harness_attacks.min_l2.scores import Scores
from harness_attacks.min_l2.walk import Step, Walk

L2 = NORMS["l2"]
LANDING_STEPS = 30
RANDOM_STARTS = 64
FIRST_OVERSHOOT, OVERSHOOT_GROWTH = 5e-4, 1.3
LANDING = Step(shrink=0, reach=0.05, overshoot=0, momentum=0.3, softness=0, spread=0.1)
AUDITION = Step(0.3, 3, 0, momentum=0.3, softness=1, spread=1, least_scale=0.3, estimates=True)
AUDITION_BLUR = 2.0
# How many rivals go on after the first step, and the steps in all. Saturated bits hide the distance
# from the first steps.
FINALISTS, AUDITION_STEPS, ECOC_AUDITION_STEPS = 3, 4, 8
# The share of the steps that a brisk walk takes, and its least number.
BRISK_SHARE, FEWEST_BRISK_STEPS = 0.4, 40
# Where a brisk walk ends less steadily than this, the boundary is too rough for it.
STEADY = 0.85


def _work(setting: Setting) -> Work:
    """An image on a rough boundary walks again, and so does one that gets stuck."""
    steps, rivals = setting.options.steps, min(setting.options.rivals, setting.model.classes - 1)
    rivals *= setting.targets is None and rivals > 1
    most = ECOC_AUDITION_STEPS * rivals + _brisk_steps(steps) + 2 * (steps + LANDING_STEPS)
    return Work(rivals + _brisk_steps(steps), most)


def _brisk_steps(steps: int) -> int:
    return min(steps, max(FEWEST_BRISK_STEPS, round(BRISK_SHARE * steps)))


@attack(norms=("l2",), kind="minimal", work=_work)
def min_l2(
    task: Task, *, steps: PositiveInt = 100, rivals: PositiveInt = 9, eight_bit: bool = False
) -> Tensor:
    """The smallest L2 perturbation that it can find, with nothing to tune.

    Without a target, a few steps toward the nearest `rivals` pick the class to go for.
    With `eight_bit` the images have 8-bit pixels, so they stay adversarial when saved.
    """
    scores = Scores.of(task.model, task.images)
    view = scores.logits.view
    snap = round_to_8_bits if eight_bit else torch.clone
    search = _Search(task, scores, task.steering(view), task.steering(view, copy=False), snap)
    rows = torch.arange(len(task.images), device=task.images.device)
    raised = search.nearest_rivals(rows, rivals) if task.targets is None else task.targets
    found, lengths = task.images.clone(), task.images.new_full((len(rows),), math.inf)
    walks = [(BRISK, _brisk_steps(steps)), (CAREFUL, steps), (BOLD, steps)]
    for pace, count in walks[1:] if scores.logits.ecoc else walks:
        walk = Walk(task, rows, task.images[rows], raised[rows])
        search.descend(walk, count, pace)
        is_rough = walk.steadiness < (STEADY if pace is BRISK else 0)
        ends, won = search.land(walk)
        sizes = L2.size(ends - task.images[rows]).masked_fill(~won, math.inf)
        nearer = sizes < lengths[rows]
        found[rows[nearer]], lengths[rows[nearer]] = ends[nearer], sizes[nearer]
        if not len(rows := rows[is_rough | lengths[rows].isinf()]):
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
        if rivals.shape[1] == 1:
            return rivals[:, 0]
        ecoc = self.scores.logits.ecoc
        walks = [Walk(task, rows, task.images, rival) for rival in rivals.T]
        if not ecoc and len(walks) > FINALISTS:
            distances = torch.stack([self._audition(walk, 1) for walk in walks], 1)
            rivals = rivals.gather(1, distances.topk(FINALISTS, largest=False).indices)
            walks = [Walk(task, rows, task.images, rival) for rival in rivals.T]
        steps = ECOC_AUDITION_STEPS if ecoc else AUDITION_STEPS
        return rivals[rows, torch.stack([self._audition(walk, steps) for walk in walks]).argmin(0)]

    def descend(self, walk: Walk, steps: int, pace: Pace) -> None:
        moments = [count / max(1, steps - 1) for count in range(steps)]
        self._walk(walk, [(pace.step(done), pace.blur_at(done)) for done in moments])

    def land(self, walk: Walk) -> tuple[Tensor, Tensor]:
        clean, rows = walk.state.clean, walk.rows
        return onto_boundary(clean, self._cross(walk), rows, self.task.confirmed, self.snap)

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
        self.descend(walk := Walk(task, rows, start, decisions[nearest]), steps, CAREFUL)
        end, won = self.land(walk)
        better = won & (~started | (L2.size(end - clean) < L2.size(start - clean)))
        found[rows] = torch.where(better.view(-1, 1, 1, 1), end, start)

    def _audition(self, walk: Walk, steps: int) -> Tensor:
        """How far the rival's boundary seems to be."""
        softness = [max(0.0, 1 - 2 * step / steps) for step in range(steps)]
        # The last step measures the distance, which noise would blur.
        blurs = [*[AUDITION_BLUR] * (steps - 1), 0.0]
        paces = (AUDITION._replace(softness=each) for each in softness)
        self._walk(walk, list(zip(paces, blurs, strict=True)))
        distance: Tensor = walk.state.distance
        return distance.nan_to_num(math.inf)

    def _walk(self, walk: Walk, steps: list[tuple[Step, float]]) -> None:
        """Gradients come from noisy copies of the image, in opposite pairs.

        That smooths the creases of a ReLU network, in which an exact gradient gets caught. With
        each step comes the noise's length, as a multiple of the perturbation's.
        """
        noise = torch.empty_like(walk.points[:1])  # The walks are apart, so they can share it.
        for count, (step, blur) in enumerate(steps):
            at = walk.points
            if blur:
                noise = noise.neg_() if count % 2 else noise.normal_(generator=self.task.generator)
                deviation = walk.length * (blur / math.sqrt(noise[0].numel()))
                at = torch.addcmul(at, noise, deviation.view(-1, 1, 1, 1))
            walk.advance(self.fast, self.scores, step, at)

    def _cross(self, walk: Walk) -> Tensor:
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
