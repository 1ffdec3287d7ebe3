"""What an attack is given."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from harness.data.splits import Data
from harness.judging.criteria import Criterion, criterion_for
from harness.judging.judge import confirm
from harness.models.classifier import Classifier
from harness.search.meter import Meter
from harness.search.steering import Steering
from harness.threats.norms import NORMS, Norm
from harness.threats.threat import Region, Threat
from harness.threats.transformation import Transformation

# Madry et al.'s rule: the steps can cross the budget and come back some way. Shorter ones than the
# second share of the budget gain nothing.
STEPS_SPAN, SHORTEST_STEP = 2.5, 0.25
UNLIMITED = 2**62


@dataclass(frozen=True)
class Task:
    """A chunk of images to attack. They are the attack's own copy, on the model's device."""

    model: Classifier
    images: Tensor
    labels: Tensor
    targets: Tensor | None = None
    threat: Threat = field(default_factory=lambda: NORMS["linf"])
    eps: float = math.inf
    generator: torch.Generator | None = None
    data: Data | None = None
    # Whatever JSON the attack leaves here is kept in run.json.
    notes: dict[str, Any] = field(default_factory=dict)
    meter: Meter | None = None

    @cached_property
    def criterion(self) -> Criterion:
        rejection = self.model.classes if self.model.rejects else None
        return criterion_for(self.labels, self.targets, rejection)

    @cached_property
    def region(self) -> Region:
        return self.threat.around(self.images, self.eps)

    @property
    def norm(self) -> Norm:
        if not isinstance(self.threat, Norm):
            raise TypeError(f"the threat '{self.threat.name}' is no norm ball: use task.threat")
        return self.threat

    @property
    def transformation(self) -> Transformation:
        if not isinstance(self.threat, Transformation):
            raise TypeError(f"the threat '{self.threat.name}' has no parameters: use task.threat")
        return self.threat

    @property
    def targeted(self) -> bool:
        return self.targets is not None

    @property
    def goals(self) -> Tensor:
        """The class to reach if `targeted`, else the class to leave."""
        return self.criterion.classes

    def __getitem__(self, rows: Tensor | slice) -> Self:
        targets = None if self.targets is None else self.targets[rows]
        images, labels, meter = (
            self.images[rows],
            self.labels[rows],
            self.meter and self.meter[rows],
        )
        return replace(self, images=images, labels=labels, targets=targets, meter=meter)

    @property
    def queries_left(self) -> Tensor:
        """For each image. Under a limit, one that is broken has none."""
        return self.meter.left if self.meter else torch.full_like(self.labels, UNLIMITED)

    def ask(self, proposals: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """The model's outputs. Each proposal is one query for its image among the `rows`."""
        if self.meter:
            return self.meter.ask(proposals, rows)
        return self.model.predict(self._images_of(proposals, rows))

    def step_size(self, chosen: float | None, steps: int) -> float:
        """The user's step, or one that scales with the budget. How far it can reach is noted."""
        step = chosen or self.eps * max(SHORTEST_STEP, STEPS_SPAN / steps)
        self.notes.update(steps=steps, reach=steps * step / self.eps)
        return step

    def steering(self, model: Classifier | None = None, **limits: bool) -> Steering:
        """The fast path for the model, or for a view of it. Its choices are noted."""
        # The copy is tried in a search over pixels, which a transformation does not offer.
        eps = math.inf if isinstance(self.threat, Transformation) else self.eps
        steering = Steering(model or self.model, self.images, self.threat, eps, **limits)
        self.notes.setdefault("steering", steering.choices)
        return steering

    def confirmed(self, proposals: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Which `proposals` for the task's `rows` fool the real model by a margin.

        Under a query limit, which of their images are broken, after a query for each that is not.
        """
        if not self.meter:
            return confirm(self.model, self._images_of(proposals, rows), self.criterion[rows])
        rows = torch.arange(len(self.images), device=self.images.device)[rows]
        if (unsure := self.meter.left[rows] > 0).any():
            self.meter.ask(proposals[unsure], rows[unsure])
        return self.meter.broken[rows]

    def _images_of(self, proposals: Tensor, rows: Tensor | slice) -> Tensor:
        if isinstance(self.threat, Transformation):
            return self.threat.images_of(proposals, self.images[rows])
        return proposals
