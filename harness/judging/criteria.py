"""A criterion answers for success: whether an attack has won, and how near it is."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from torch import Tensor
from torch.nn import functional

from harness.models.rejection import excess_of

# As predictions. Among decisions a rejection is the output after the last class.
NO_CLASS, REJECTED = -1, -2
# Stands for an infinite score, with room left for sums and differences.
HUGE = 1e30


def decide(outputs: Tensor) -> Tensor:
    """The largest output, the first on a tie. A row with a NaN decides for no class."""
    return outputs.argmax(1).masked_fill(outputs.isnan().any(1), NO_CLASS)


@dataclass(frozen=True)
class Criterion:
    """`classes` has one for each image, and indexing picks images. Losses rise toward success."""

    classes: Tensor
    # The output by which the model rejects an image, if it has one. That is never a success.
    rejection: int | None = None
    # 1 where the attack must raise the class, and -1 where it must lower it.
    direction: ClassVar[int]

    def is_met(self, decisions: Tensor) -> Tensor:
        """The images are along the last axis."""
        raise NotImplementedError

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return replace(self, classes=self.classes[rows])

    def split(self, size: int) -> list[Self]:
        return [replace(self, classes=part) for part in self.classes.split(size)]

    def margin(self, outputs: Tensor) -> Tensor:
        """How far each image is past the boundary: positive once the attack has won.

        A fooled image that is rejected lies between -1 and 0, and one that is not fooled below.
        Many detectors fire most on the boundary, and a search must gain by crossing it.
        """
        lead = self.lead(outputs)
        if not self._can_reject(outputs):
            return lead
        slack = -excess_of(outputs)
        alarm = slack.clamp(-HUGE, 0).neg().log1p()
        return lead.minimum(slack.clamp(min=0) - alarm / (1 + alarm)).where(lead >= 0, lead - 1)

    def lead(self, outputs: Tensor) -> Tensor:
        """The margin among the classes alone."""
        column, outputs = self.classes[:, None], self._of_classes(outputs)
        lead = outputs.gather(1, column)[:, 0] - outputs.scatter(1, column, -math.inf).amax(1)
        return lead if self.direction > 0 else -lead

    def soft_margin(self, outputs: Tensor, preference: Tensor | None = None) -> Tensor:
        """The margin over a mean of the other classes, weighted by the softmax of `preference`.

        By default that is the outputs. The gradient then has the direction of the cross-entropy's,
        and does not vanish on confident images. A preference of -inf leaves a class out.
        Once a rejected image is fooled, the lead of the rejection counts against it.
        """
        if self._can_reject(outputs):
            preference = None if preference is None else self._of_classes(preference)
            penalty = excess_of(outputs).clamp(min=0) * (self.lead(outputs) > 0)
            return self.soft_margin(self._of_classes(outputs), preference) - penalty
        column = self.classes[:, None]
        preference = outputs.clamp(-HUGE, HUGE) if preference is None else preference
        weights = preference.detach().scatter(1, column, -math.inf).softmax(1)
        weights.scatter_(1, column, -1.0)
        return (outputs * (-weights if self.direction > 0 else weights)).sum(1)

    def cross_entropy(self, outputs: Tensor) -> Tensor:
        loss = functional.cross_entropy(self._of_classes(outputs), self.classes, reduction="none")
        return -loss if self.direction > 0 else loss

    def _can_reject(self, outputs: Tensor) -> bool:
        return self.rejection is not None and outputs.shape[1] > self.rejection

    def _of_classes(self, outputs: Tensor) -> Tensor:
        return outputs[:, : self.rejection] if self._can_reject(outputs) else outputs


class Misclassification(Criterion):
    """Any decision but the label or a rejection."""

    direction = -1

    def is_met(self, decisions: Tensor) -> Tensor:
        wrong = decisions != self.classes
        return wrong if self.rejection is None else wrong & (decisions != self.rejection)


class TargetedMisclassification(Criterion):
    """The target, and nothing else."""

    direction = 1

    def is_met(self, decisions: Tensor) -> Tensor:
        return decisions == self.classes


def criterion_for(
    labels: Tensor, targets: Tensor | None, rejection: int | None = None
) -> Criterion:
    if targets is None:
        return Misclassification(labels, rejection)
    return TargetedMisclassification(targets, rejection)


def margin(outputs: Tensor, goals: Tensor, *, targeted: bool) -> Tensor:
    """How far each image is past the boundary: positive once the attack has won."""
    return criterion_for(goals, goals if targeted else None).margin(outputs)
