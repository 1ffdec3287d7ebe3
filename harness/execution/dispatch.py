"""Runs the units that the store lacks. A unit that fails is noted, and the others go on."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any

from harness.components.progress import Progress, doing
from harness.execution.allocator import Scraps
from harness.execution.failures import failure_to_load, results_of
from harness.execution.ledger import Ledger
from harness.models.classifier import Cost
from harness.planning.units import Unit
from harness.records.outcomes import Failure, Outcome

# Units that are computed together: the budgets of one search, or else a single unit.
Job = list[Unit]
Ended = Generator[tuple[Unit, Outcome | Failure], None, None]
Workers = Callable[[list[Any], Ledger], Iterator[tuple[Unit, Outcome | Failure]]]


def execute(
    units: list[Unit],
    ledger: Ledger,
    progress: Progress,
    time_limit: float,
    workers: Workers | None = None,
) -> None:
    """Computes and stores the units that `ledger` lacks, on `workers` if they can travel."""
    missing = [unit for unit in units if unit.key not in ledger.records]
    jobs = [list(job) for _, job in groupby(missing, lambda unit: unit.job)]
    if workers:
        results = _spread(jobs, ledger, time_limit, workers)
    else:
        results = _here(jobs, ledger, time_limit)
    scraps = Scraps()
    with closing(results):
        for _ in progress.track(missing, "Evaluating", kind=lambda unit: unit.title):
            ledger.enter(*next(results))
            scraps.release()


def _here(jobs: list[Job], ledger: Ledger, time_limit: float) -> Ended:
    for job in jobs:
        if failure := ledger.failure_among(job[0].needs) or failure_to_load(job[0].model):
            yield from ((unit, failure) for unit in job)
            continue
        with doing(job[0].title, state=_passes_from_now(job[0].model.classifier.cost)):
            results = results_of(job[0].outcomes(job, ledger), len(job), time_limit)
            yield from zip(job, results, strict=True)


def _passes_from_now(cost: Cost) -> Callable[[], str]:
    cost.forward = cost.backward = 0
    return lambda: f"{cost.forward:,} passes"


def _spread(jobs: list[Job], ledger: Ledger, time_limit: float, workers: Workers) -> Ended:
    """What attacks need runs first, and what needs attacks last."""
    yield from _here([job for job in jobs if not job[0].needs], ledger, time_limit)
    sent: list[Job] = []
    kept: list[Job] = []
    for job in (job for job in jobs if job[0].needs):
        (sent if job[0].travels and not ledger.failure_among(job[0].needs) else kept).append(job)
    if sent:
        yield from workers(sent, ledger)
    yield from _here(kept, ledger, time_limit)
