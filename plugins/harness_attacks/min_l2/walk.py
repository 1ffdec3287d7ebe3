"""A walk along the decision boundary, toward the clean image.

Each step gives up a share of the perturbation, and then wins the boundary back by the shortest move
that the linearised model allows. All lengths are relative, so there is no step size to tune.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn import functional

from harness import Task
from harness.search import ActiveSet, Steering, TargetedMisclassification
from harness_attacks.min_l2.scores import Scores

RIVAL_MEMORY = 0.8


class Step(NamedTuple):
    """shrink: the share of the perturbation to give up.
    reach: the longest move allowed, as a share of the perturbation.
    overshoot: how far past the boundary to aim, likewise.
    momentum: the weight of earlier gradients in the direction.
    softness: how much ECOC bits are kept from saturating, from 0 to 1.
    spread: how far behind the leading rival another still counts, in deviations of the scores.
    least_scale: the length of which these are shares, while the perturbation is shorter.
    estimates: whether to work out the boundary's distance, by which walks are compared.
    """

    shrink: float
    reach: float
    overshoot: float
    momentum: float
    softness: float
    spread: float
    least_scale: float = 0.1
    estimates: bool = False


class Walk(ActiveSet):
    """A row for each search: class `raised` must get ahead of all the classes in `beaten`."""

    def __init__(self, task: Task, rows: Tensor, start: Tensor, raised: Tensor) -> None:
        goals = functional.one_hot(task.goals[rows], task.model.classes).bool()
        super().__init__(
            start,
            rows,
            clean=task.images[rows],
            raised=raised,
            beaten=goals != task.targeted,
            direction=torch.zeros_like(start).flatten(1),
            # Rivals that keep leading gain weight, so the walk settles where their boundaries meet.
            pressure=start.new_zeros(goals.shape),
            # From the clean image to the boundary, as the last gradient put it.
            distance=start.new_zeros(len(start)),
        )

    @property
    def length(self) -> Tensor:
        return _length((self.points - self.state.clean).flatten(1))

    @property
    def steadiness(self) -> Tensor:
        """1 where the last gradients all pointed the same way, and less the more they turned."""
        return _length(self.state.direction)

    def advance(self, steering: Steering, scores: Scores, step: Step, at: Tensor) -> Tensor:
        """Takes a step, by the gradient at the nearby images `at`. Returns the model's outputs."""

        def lead_in(values: Tensor, raised: Tensor, beaten: Tensor, pressure: Tensor) -> Tensor:
            preference = pressure.where(beaten, -torch.inf)
            return TargetedMisclassification(raised).soft_margin(values, preference)

        def loss(outputs: Tensor, raised: Tensor, beaten: Tensor, pressure: Tensor) -> Tensor:
            values = scores(outputs, step.softness)
            return lead_in(values, raised, beaten, _pressed(pressure, values, step))

        aim = self.state.raised, self.state.beaten
        outputs, gradient = steering.gradient(at, loss, *aim, self.state.pressure)
        values = scores(outputs, step.softness)
        self.state.pressure = _pressed(self.state.pressure, values, step)
        if step.shrink:
            lead = lead_in(values, *aim, self.state.pressure)
        else:  # To land it must beat every rival, not their mean.
            best_rival = values.masked_fill(~self.state.beaten, -torch.inf).amax(1)
            lead = values.gather(1, self.state.raised[:, None])[:, 0] - best_rival
        gradient = gradient.flatten(1)
        slope = _length(gradient).clamp(min=1e-20)
        self._move(gradient / slope[:, None], lead / slope, step)
        return outputs

    def _move(self, normal: Tensor, past_boundary: Tensor, step: Step) -> None:
        pixels, clean = self.points.flatten(1), self.state.clean.flatten(1)
        delta = pixels - clean
        length = _length(delta)
        direction = self.state.direction.lerp_(normal, 1 - step.momentum)
        # Pixels that the direction pushes out of [0, 1] will not move, so the others must go on.
        free = direction * (pixels != (direction > 0))
        free_length = _length(free).clamp(min=1e-12)
        if step.estimates:
            slope = _length(normal * (pixels != (normal > 0))).clamp(min=1e-12)
            self.state.distance = length - past_boundary / slope
        missing = step.shrink * vecdot(normal, delta) + step.overshoot * length - past_boundary
        gain = vecdot(free, normal).maximum(free_length.square() / 2)
        longest = step.reach * length.clamp(min=step.least_scale) / free_length
        amount = (missing / gain).nan_to_num(0).clamp(min=0).minimum(longest)
        moved = torch.add(pixels, delta, alpha=-step.shrink).addcmul_(amount[:, None], direction)
        self.points = moved.clamp_(0, 1).view_as(self.state.clean)


def _pressed(pressure: Tensor, values: Tensor, step: Step) -> Tensor:
    values = values.detach() - values.detach().amax(1, keepdim=True)
    deviation = values.std(1, keepdim=True).clamp(min=1e-20)
    return RIVAL_MEMORY * pressure + values / (step.spread * deviation)


def _length(rows: Tensor) -> Tensor:
    lengths: Tensor = torch.linalg.vector_norm(rows, dim=1)
    return lengths
