"""One attack on one chunk, judged. It holds plain values only, so it can go to any worker."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.judge import admit, judge
from harness.attacks.norms import NORMS
from harness.attacks.task import Task
from harness.attacks.traits import Kind
from harness.batches import in_batches
from harness.components.extras import import_library
from harness.data.splits import Data
from harness.devices import wait_for
from harness.models.classifier import Classifier
from harness.models.lending import guarded
from harness.seeds import generator_for, seeded
from harness.storage.store import Arrays, Record

Outcome = tuple[Record, NDArray[np.float32] | None]


@dataclass(frozen=True)
class Attempt:
    attack: Callable[[Task], Any]
    kind: Kind
    libraries: tuple[str, ...]
    images: NDArray[np.float32]
    labels: NDArray[np.int64]
    targets: NDArray[np.int64] | None
    # The images to attack: those that the model can get right.
    rows: NDArray[np.int64]
    norm: str
    seed: int
    draws_seed: int
    data: Data | None

    def outcomes(self, model: Classifier, budgets: Sequence[float]) -> Iterator[Outcome]:
        """One search, then a verdict for each budget. Only a scalable attack takes several."""
        images = torch.tensor(self.images, device=model.device)
        rows = torch.tensor(self.rows, device=model.device)
        parts: list[tuple[Tensor, Any]] = []
        facts = {"forward": 0, "backward": 0, "seconds": 0.0, "notes": {}}
        for eps in budgets:
            if len(rows) and eps > 0 and not parts:
                parts, facts = self._search(model, images, rows, eps)
            candidates = images.clone()
            for part, found in parts:
                proposed = found(eps) if self.kind == "scalable" else found
                candidates[part] = admit(proposed, images[part], NORMS[self.norm], eps)
            yield Record(self.judged(model, candidates, eps), facts), candidates.cpu().numpy()

    def judged(self, model: Classifier, candidates: Tensor, eps: float) -> Arrays:
        goals = self.labels if self.targets is None else self.targets
        return judge(
            model,
            torch.tensor(self.images, device=model.device),
            candidates,
            torch.tensor(goals, device=model.device),
            targeted=self.targets is not None,
            norm=NORMS[self.norm],
            eps=eps,
            seed=self.draws_seed,
        )

    def _search(
        self, model: Classifier, images: Tensor, rows: Tensor, eps: float
    ) -> tuple[list[tuple[Tensor, Any]], dict[str, Any]]:
        """What the attack found for each part of `rows`: one part, unless memory ran out."""
        # Before the clock and the seed, or a process's first unit would differ from the others.
        for library in self.libraries:
            import_library(library)
        notes: dict[str, Any] = {}
        generator = generator_for(self.seed, model.device)

        def search(part: Tensor) -> tuple[Tensor, Any]:
            def chosen(array: NDArray[np.int64]) -> Tensor:
                return torch.tensor(array, device=model.device)[part]

            notes.clear()
            if len(part) < len(rows):
                notes["images_at_once"] = len(part)
            task = Task(
                model=model,
                images=images[part],
                labels=chosen(self.labels),
                targets=None if self.targets is None else chosen(self.targets),
                norm=NORMS[self.norm],
                eps=eps if self.kind == "budgeted" else math.inf,
                generator=generator,
                data=self.data,
                notes=notes,
            )
            return part, self.attack(task)

        model.cost.forward = model.cost.backward = 0
        with guarded(model.module), seeded(self.seed), torch.enable_grad():
            start = time.perf_counter()
            parts = in_batches(search, rows, len(rows))
            wait_for(model.device)
            seconds = time.perf_counter() - start
        return parts, {**vars(model.cost), "seconds": seconds, "notes": notes}
