"""Runs an attack on a few images, for a limited time, to see what it costs. Nothing is stored."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from harness.execution.costs import Observation, SearchCost
from harness.execution.deadline import OutOfTime
from harness.execution.failures import results_of
from harness.execution.ledger import Ledger
from harness.execution.spans import Span
from harness.judging.criteria import decide
from harness.models.classifier import Classifier, Cost
from harness.planning.units import AttackUnit
from harness.records.outcomes import Failure, Outcome, Record
from harness.search.attempts import Attempt

SIZES = (4, 16, 64)
# A larger search starts only if it would end in time with this factor to spare.
MARGIN = 1.3
# The first search is expected to take this share of its declared most.
FIRST_GUESS = 0.5
# For a search that goes on without a pass. An alarm can strike in an import, so it comes last.
GRACE_SECONDS = 5


@dataclass
class _Stopwatch(Cost):
    """Every view and copy of a model counts its passes here, so here a search can be stopped."""

    end: float = float("inf")

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "forward" and time.perf_counter() > self.end:
            raise OutOfTime
        super().__setattr__(name, value)


def pilot(unit: AttackUnit, cost: SearchCost, seconds: float) -> Observation | None:
    """The largest of a few growing searches that ends in time, if any does."""
    end = time.perf_counter() + seconds
    seen: Observation | None = None
    model = unit.model.classifier.but(cost=_Stopwatch(end=end))
    attempt = _on_every_image(unit)
    sizes = sorted({min(size, len(attempt.labels)) for size in SIZES})

    def expected(size: int) -> float:
        if seen is None:
            return FIRST_GUESS * cost.most(size)
        return MARGIN * cost.observed(Span.exactly(size), [seen], seen.images).likely

    while sizes:
        left = end - time.perf_counter()
        fitting = [size for size in sizes if expected(size) < left]
        if seen and not fitting:
            break
        size = max(fitting, default=sizes[0])
        sizes = [each for each in sizes if each > size]
        if not (latest := _search(attempt, model, size, unit.eps, max(left, 0))):
            break
        if latest.images:
            seen = latest
    return seen


def _on_every_image(unit: AttackUnit) -> Attempt:
    inputs, correct = Ledger(unit.context), np.ones(len(unit.clean.chunk))
    inputs.records[unit.clean.key] = Record({"holds": correct, "picking": correct}, {})
    return replace(unit.attempt(inputs), clean=None)


def _search(
    attempt: Attempt, model: Classifier, size: int, eps: float, seconds: float
) -> Observation | None:
    images, labels = attempt.images[:size], attempt.labels[:size]
    targets = None if attempt.targets is None else attempt.targets[:size]
    few = replace(attempt, images=images, labels=labels, targets=targets)

    def outcomes() -> Iterator[Outcome]:
        nonlocal few
        decisions = decide(model.predict(torch.tensor(images, device=model.device)))
        few = replace(few, rows=np.flatnonzero(decisions.cpu().numpy() == labels))
        yield from few.outcomes(model, [eps])

    (result,) = results_of(outcomes(), 1, seconds + GRACE_SECONDS)
    if isinstance(result, Failure):
        return None
    return Observation.of(result.record, few.rows, is_whole=size == len(attempt.labels))
