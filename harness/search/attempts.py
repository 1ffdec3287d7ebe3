"""One attack or certificate on one chunk, judged. As plain values, it can go to any worker."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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
from harness.records.errors import Rejected, Skip
from harness.records.notes import IGNORES_REJECTION
from harness.records.outcomes import Arrays, Outcome, Record
from harness.search.access import Endpoint
from harness.search.audit import audited
from harness.search.certificates import Proof
from harness.search.meter import Meter, OutOfQueries
from harness.search.task import Task
from harness.search.traits import Kind
from harness.storage.seeds import generator_for, seeded
from harness.threats.threat import Threat
from harness.threats.transformation import Transformation


class Part(NamedTuple):
    """What one call gave for some rows of a chunk."""

    rows: Tensor
    at: Callable[[float], Any]
    # Further values for each row, by the name of their array.
    columns: dict[str, Tensor]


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
    metered: bool = False
    proves: bool = False
    minds_rejection: bool = False
    # The model's verdict on the images as they are, which stands for those that stay so.
    clean: Arrays | None = None

    def outcomes(self, model: Classifier, budgets: Sequence[float]) -> Iterator[Outcome]:
        """One search, then a verdict for each budget. Only a scalable attack takes several."""
        parts: list[Part] = []
        facts = {"forward": 0, "backward": 0, "seconds": 0.0, "notes": {}}
        images = torch.tensor(self.images, device=model.device)
        for eps in budgets:
            if len(self.rows) and not parts and (self.proves or self.threat.allows_a_change(eps)):
                parts, facts = self._search(model, eps)
            proposals, columns = self.threat.unchanged(images), self._empty_columns()
            for part in parts:
                proposals[part.rows] = admit(part.at(eps), images[part.rows], self.threat, eps)
                for name, values in part.columns.items():
                    columns[name][part.rows.cpu().numpy()] = values.cpu().numpy()
            if isinstance(self.threat, Transformation):
                columns["parameters"] = proposals.cpu().numpy()
            record = Record(self.judged(model, proposals, eps, self.clean) | columns, facts)
            yield Outcome(record, self.threat.images_of(proposals, images).cpu().numpy())

    def judged(
        self, model: Classifier, proposals: Tensor, eps: float, clean: Arrays | None = None
    ) -> Arrays:
        task = self._task(model, eps)
        return judge(
            model, task.images, proposals, task.criterion, self.threat, eps, self.draws_seed, clean
        )

    def _empty_columns(self) -> Arrays:
        if self.proves:
            return {"certified": np.zeros(len(self.labels), bool)}
        return {"queries": np.zeros(len(self.labels), np.int64)} if self.threat.queries else {}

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
        task = self._task(model, eps if self.kind == "budgeted" else math.inf)
        rows = torch.tensor(self.rows, device=model.device)

        def search(part: Tensor) -> Part:
            task.notes.clear()
            if len(part) < len(rows):
                task.notes["images_at_once"] = len(part)
            if self.proves:
                return self._proved(task, part)
            if self.threat.access == "gradients":
                return Part(part, self._attacked(task[part]), {})
            return self._through_an_endpoint(task, part, eps)

        with audited(task[rows]), weights_restored(model.module), seeded(self.seed):
            model.cost.forward = model.cost.backward = 0
            start = time.perf_counter()
            with torch.enable_grad():
                parts = in_batches(search, rows, len(rows))
            wait_for(model.device)
            seconds = time.perf_counter() - start
            cost = {"forward": model.cost.forward, "backward": model.cost.backward}
        return parts, {**cost, "seconds": seconds, "notes": task.notes}

    def _attacked(self, task: Task) -> Callable[[float], Any]:
        if task.model.rejects and not self.minds_rejection:
            task.notes["hampered"] = IGNORES_REJECTION
            task = replace(task, model=task.model.without_rejection)
        found = self.attack(task)
        return found if self.kind == "scalable" else lambda _: found

    def _proved(self, task: Task, rows: Tensor) -> Part:
        try:
            # Where no allowed image has a wrong class, none has one that is accepted.
            proof = self.attack(replace(task[rows], model=task.model.without_rejection))
        except Skip as skip:
            task.notes["skipped"] = str(skip)
            proof = Proof(torch.zeros_like(rows, dtype=torch.bool))
        if not isinstance(proof, Proof):
            raise Rejected(f"expected a Proof, found {type(proof).__name__}")
        if not 0 <= proof.alpha < 1:
            raise Rejected(f"expected `alpha` to be a probability below 1, found {proof.alpha}")
        proved = torch.as_tensor(proof.proved)
        if proved.dtype != torch.bool or proved.shape != rows.shape:
            raise Rejected(f"expected `proved` to hold a boolean for each of {len(rows)} images")
        task.notes["alpha"] = proof.alpha
        found = proof.counterexamples
        found = self.threat.unchanged(task.images[rows]) if found is None else found
        return Part(rows, lambda _: found, {"certified": proved})

    def _through_an_endpoint(self, task: Task, rows: Tensor, eps: float) -> Part:
        endpoint = Endpoint(task.model, self.threat.access)
        if not self.threat.queries:
            found = self._attacked(replace(task[rows], model=endpoint.as_model(endpoint)))
            endpoint.require_no_fault()
            return Part(rows, found, {})
        meter = Meter(task.model, endpoint, task.images, task.criterion, self.threat, eps)
        for part in [rows] if self.metered else rows.split(1):
            own = meter[part]
            model = endpoint.as_model(own.ask_for_the_only_image)
            with suppress(OutOfQueries):
                proposed = self._attacked(replace(task[part], model=model, meter=own))(eps)
                budget = math.inf if self.kind == "minimal" else eps
                own.submit(admit(proposed, task.images[part], self.threat, budget))
            endpoint.require_no_fault()
        return Part(rows, lambda _: meter[rows].found, {"queries": meter[rows].queries})
