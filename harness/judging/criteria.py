"""A criterion answers for success: whether an attack has won, and how near it is."""

import math
from dataclasses import dataclass
from typing import ClassVar, Self

from torch import Tensor
from torch.nn import functional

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
    # 1 where the attack must raise the class, and -1 where it must lower it.
    direction: ClassVar[int]

    def is_met(self, decisions: Tensor) -> Tensor:
        """The images are along the last axis."""
        raise NotImplementedError

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return type(self)(self.classes[rows])

    def split(self, size: int) -> list[Self]:
        return [type(self)(part) for part in self.classes.split(size)]

    def margin(self, outputs: Tensor) -> Tensor:
        """How far each image is past the boundary: positive once the attack has won."""
        column = self.classes[:, None]
        lead = outputs.gather(1, column)[:, 0] - outputs.scatter(1, column, -math.inf).amax(1)
        return lead if self.direction > 0 else -lead

    def soft_margin(self, outputs: Tensor, preference: Tensor | None = None) -> Tensor:
        """The margin over a mean of the other classes, weighted by the softmax of `preference`.

        By default that is the outputs. The gradient then has the direction of the cross-entropy's,
        and does not vanish on confident images. A preference of -inf leaves a class out.
        """
        column = self.classes[:, None]
        preference = outputs.clamp(-HUGE, HUGE) if preference is None else preference
        weights = preference.detach().scatter(1, column, -math.inf).softmax(1)
        weights.scatter_(1, column, -1.0)
        return (outputs * (-weights if self.direction > 0 else weights)).sum(1)

    def cross_entropy(self, outputs: Tensor) -> Tensor:
        loss = functional.cross_entropy(outputs, self.classes, reduction="none")
        return -loss if self.direction > 0 else loss


class Misclassification(Criterion):
    """Any decision but the label."""

    direction = -1

    def is_met(self, decisions: Tensor) -> Tensor:
        return decisions != self.classes


class TargetedMisclassification(Criterion):
    """The target, and nothing else."""

    direction = 1

    def is_met(self, decisions: Tensor) -> Tensor:
        return decisions == self.classes


def criterion_for(labels: Tensor, targets: Tensor | None) -> Criterion:
    return Misclassification(labels) if targets is None else TargetedMisclassification(targets)


def margin(outputs: Tensor, goals: Tensor, *, targeted: bool) -> Tensor:
    """How far each image is past the boundary: positive once the attack has won."""
    return criterion_for(goals, goals if targeted else None).margin(outputs)
