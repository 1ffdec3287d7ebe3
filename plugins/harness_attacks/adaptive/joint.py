"""Steers against a classifier and its detector at once: fool the one, and stay under the other.

Each gradient is divided by its length, and each margin becomes a distance in the threat, so the
scale of the detector does not matter. The classifier comes first, as in Bryniarski et al.'s
selective descent, because many detectors fire most on its boundary. Unlike there, the two
gradients are mixed near the boundary: taking turns undoes on each pixel what the last step did.
"""

from collections.abc import Callable
from copy import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness import Task
from harness.search import HUGE, Criterion, Steering, excess_of, with_rejection

# Within this share of a step from the boundary, both gradients count.
BAND = 0.5
# Where the steps are unknown, within this share of the typical lead.
USUAL_BAND = 0.1
# On the boundary itself the classifier has the larger share, by these log-odds.
PRECEDENCE = 0.5
# A detector without a gradient is asked along this many directions, at this share of the budget.
DIRECTIONS, NEARBY = 24, 0.05


class Part(NamedTuple):
    steering: Steering
    scores: Callable[[Tensor], Tensor]


class JointSteering(Steering):
    """The classes come from `classifier`, and the rejection from the last score of `detector`.

    Where that is a rough copy, `exact` says which images are rejected. With `estimates`, the
    detector's gradient comes from finite differences.
    """

    def __init__(
        self,
        task: Task,
        classifier: Part,
        detector: Part,
        spread: float = 1.0,
        *,
        exact: Steering | None = None,
        estimates: bool = False,
    ) -> None:
        self._task, self._classifier, self._detector = task, classifier, detector
        self._spread, self._exact, self._estimates = spread, exact, estimates
        self.draws = max(classifier.steering.draws, detector.steering.draws)
        self.batch_size = min(classifier.steering.batch_size, detector.steering.batch_size)
        self.steps_between_checks = classifier.steering.steps_between_checks
        # The length of the search's steps, in the threat's unit.
        self.step: float | None = None

    @property
    def choices(self) -> dict[str, Any]:
        return self._classifier.steering.choices

    def forward(self, batch: Tensor) -> Tensor:
        outputs = self._classifier.steering.forward(batch)
        is_shared = self._detector.steering is self._classifier.steering
        alarms = outputs if is_shared else self._detector.steering.forward(batch)
        return self._joined(batch, outputs, self._excess(alarms))

    def gradient(
        self, images: Tensor, loss: Callable[..., Tensor], *per_image: Any
    ) -> tuple[Tensor, Tensor]:
        def fooling(outputs: Tensor, *rows: Any) -> Tensor:
            scores = self._classes(outputs)
            return loss(torch.cat([scores, torch.full_like(scores[:, :1], -HUGE)], 1), *rows)

        outputs, forward = self._drawing(self._classifier).gradient(images, fooling, *per_image)
        lead = fooling(outputs, *per_image)
        # A loss such as the cross-entropy does not tell on which side the image is.
        for criterion in (each for each in per_image if isinstance(each, Criterion)):
            lead = lead.minimum(criterion.lead(self._classes(outputs)))
        excess, hiding = self._hiding(images)
        joined = self._joined(images, outputs, excess)
        return joined, self._mixed(lead, forward, -excess_of(joined), hiding, excess.abs())

    def _mixed(
        self, lead: Tensor, fooling: Tensor, slack: Tensor, hiding: Tensor, gap: Tensor
    ) -> Tensor:
        gain, cover = (self._length(each) for each in (fooling, hiding))
        hiding = hiding / _per_image(cover.clamp(min=1e-37))
        # The room under the threshold, as the lead that a step of that length would gain.
        room = (gap / cover.clamp(min=1e-37) * gain).where(slack > 0, 0)
        band = USUAL_BAND * self._spread if self.step is None else BAND * self.step * gain
        share = ((lead - room) / band - PRECEDENCE).sigmoid().nan_to_num(0) * (cover > 0)
        return fooling.lerp(hiding * _per_image(gain.where(gain > 0, 1)), _per_image(share))

    def _hiding(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The detector's excess, and the gradient that lowers it."""
        steering = self._drawing(self._detector)
        if not self._estimates:
            alarms, gradient = steering.gradient(images, lambda each: -self._excess(each))
            return self._excess(alarms), gradient
        task, excess = self._task, self._excess(steering.expected(images))
        gradient, rows = torch.zeros_like(images), (excess > 0).nonzero()[:, 0]
        points, radius = images[rows], NEARBY * min(task.eps, 1)
        for _ in range(DIRECTIONS if len(rows) else 0):
            noise = torch.empty_like(points).normal_(generator=task.generator)
            nearby = points.add(noise.sign_(), alpha=radius).clamp_(0, 1)
            fall = excess[rows] - self._excess(steering(nearby))
            gradient[rows] += _per_image(fall.nan_to_num(0, 0, 0)) * (nearby - points)
        return excess, gradient

    def _joined(self, images: Tensor, outputs: Tensor, excess: Tensor) -> Tensor:
        if self._exact:
            is_rejected = excess_of(self._exact(images)) > 0
            size = excess.abs().clamp(min=1e-6).detach()
            excess = size.where(is_rejected, -size) + (excess - excess.detach())
        return with_rejection(self._classes(outputs), excess, self._spread)

    def _classes(self, outputs: Tensor) -> Tensor:
        return self._classifier.scores(outputs)[:, : self._task.model.classes]

    def _excess(self, outputs: Tensor) -> Tensor:
        return excess_of(self._detector.scores(outputs))

    def _drawing(self, part: Part) -> Steering:
        """A search may have set `draws` on this one."""
        steering = copy(part.steering)
        steering.draws = min(steering.draws, self.draws)
        return steering

    def _length(self, gradient: Tensor) -> Tensor:
        """What the steepest step of length 1 gains."""
        return (gradient * self._task.threat.steepest(gradient)).flatten(1).sum(1)


def _per_image(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)
