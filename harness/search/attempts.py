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

from harness.components.extras import import_library
from harness.data.splits import Data
from harness.judging.judge import admit, judge
from harness.models.batches import in_batches
from harness.models.classifier import Classifier
from harness.models.devices import wait_for
from harness.models.eval_mode import weights_restored
from harness.records.outcomes import Arrays, Outcome, Record
from harness.search.task import Task
from harness.search.traits import Kind
from harness.storage.seeds import generator_for, seeded
from harness.threats.threat import Threat

# The rows of a chunk that were attacked together, and what the attack returned for them.
Part = tuple[Tensor, Any]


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
    threat: Threat
    seed: int
    draws_seed: int
    data: Data | None

    def outcomes(self, model: Classifier, budgets: Sequence[float]) -> Iterator[Outcome]:
        """One search, then a verdict for each budget. Only a scalable attack takes several."""
        parts: list[Part] = []
        facts = {"forward": 0, "backward": 0, "seconds": 0.0, "notes": {}}
        images = torch.tensor(self.images, device=model.device)
        for eps in budgets:
            if len(self.rows) and eps > 0 and not parts:
                parts, facts = self._search(model, eps if self.kind == "budgeted" else math.inf)
            candidates = images.clone()
            for rows, found in parts:
                proposed = found(eps) if self.kind == "scalable" else found
                candidates[rows] = admit(proposed, images[rows], self.threat, eps)
            record = Record(self.judged(model, candidates, eps), facts)
            yield Outcome(record, candidates.cpu().numpy())

    def judged(self, model: Classifier, candidates: Tensor, eps: float) -> Arrays:
        task = self._task(model, eps)
        return judge(
            model, task.images, candidates, task.criterion, self.threat, eps, self.draws_seed
        )

    def _task(self, model: Classifier, eps: float) -> Task:
        images, labels = (
            torch.as_tensor(each, device=model.device) for each in (self.images, self.labels)
        )
        targets = None if self.targets is None else torch.tensor(self.targets, device=model.device)
        generator = generator_for(self.seed, model.device)
        return Task(model, images, labels, targets, self.threat, eps, generator, self.data)

    def _search(self, model: Classifier, eps: float) -> tuple[list[Part], dict[str, Any]]:
        """What the attack found: in one part, unless memory ran out."""
        # Before the clock and the seed, or a process's first unit would differ from the others.
        for library in self.libraries:
            import_library(library)
        task, rows = self._task(model, eps), torch.tensor(self.rows, device=model.device)

        def search(part: Tensor) -> Part:
            task.notes.clear()
            if len(part) < len(rows):
                task.notes["images_at_once"] = len(part)
            return part, self.attack(task[part])

        model.cost.forward = model.cost.backward = 0
        with weights_restored(model.module), seeded(self.seed), torch.enable_grad():
            start = time.perf_counter()
            parts = in_batches(search, rows, len(rows))
            wait_for(model.device)
            seconds = time.perf_counter() - start
        return parts, {**vars(model.cost), "seconds": seconds, "notes": task.notes}
