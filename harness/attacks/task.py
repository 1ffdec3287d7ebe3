"""What an attack is given."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from harness.attacks.judge import confirm
from harness.attacks.norms import NORMS, Norm
from harness.attacks.steering import Steering
from harness.data.splits import Data
from harness.models.classifier import Classifier


@dataclass(frozen=True)
class Task:
    """A chunk of images to attack. They are the attack's own copy, on the model's device."""

    model: Classifier
    images: Tensor
    labels: Tensor
    targets: Tensor | None = None
    norm: Norm = NORMS["linf"]
    eps: float = float("inf")
    generator: torch.Generator | None = None
    data: Data | None = None
    # Whatever JSON the attack leaves here is kept in run.json.
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def targeted(self) -> bool:
        return self.targets is not None

    @property
    def goals(self) -> Tensor:
        """The class to reach if `targeted`, else the class to leave."""
        return self.labels if self.targets is None else self.targets

    def step_size(self, chosen: float | None, steps: int) -> float:
        """The user's step, or one that scales with the budget. How far it can reach is noted."""
        step = chosen or self.eps * max(0.25, 2.5 / steps)
        self.notes.update(steps=steps, reach=steps * step / self.eps)
        return step

    def steering(self, model: Classifier | None = None, **limits: bool) -> Steering:
        """The fast path for the model, or for a view of it. Its choices are noted."""
        steering = Steering(model or self.model, self.images, **limits)
        self.notes.setdefault("steering", steering.choices)
        return steering

    def confirmed(self, images: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Which of `images`, candidates for the task's `rows`, fool the real model by a margin."""
        return confirm(self.model, images, self.goals[rows], targeted=self.targeted)
