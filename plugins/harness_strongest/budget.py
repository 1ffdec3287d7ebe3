"""Where each image may go."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from harness import Norm, Task


@dataclass(frozen=True)
class Budget:
    """`low` and `high` bound each pixel exactly, so the judge has no overshoot to take back.

    Behind a rounding step, taking back even the last bit can move a pixel by a whole level.
    """

    norm: Norm
    eps: float
    clean: Tensor
    low: Tensor
    high: Tensor

    @classmethod
    def of(cls, task: Task, rows: Tensor) -> Self:
        clean = task.images[rows]
        # On the CPU, because not every device has float64.
        origin = clean.cpu().double()

        def bound(offset: float) -> Tensor:
            rounded = (origin + offset).clamp(0, 1).float()
            beyond = (rounded - origin).abs() > task.eps
            return torch.where(beyond, rounded.nextafter(clean.cpu()), rounded).to(clean.device)

        return cls(task.norm, task.eps, clean, bound(-task.eps), bound(task.eps))

    def __getitem__(self, keep: Tensor) -> Self:
        return type(self)(self.norm, self.eps, self.clean[keep], self.low[keep], self.high[keep])

    def inside(self, images: Tensor, stretch: float = 1.0) -> Tensor:
        """Into the box, then the budget: shrinking toward the clean image never leaves the box."""
        if self.norm.name == "linf" and stretch == 1:
            return images.clamp(self.low, self.high)
        delta = self.norm.project(images.clamp(0, 1) - self.clean, stretch * self.eps)
        return (self.clean + delta).clamp_(0, 1)
