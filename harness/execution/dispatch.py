"""Runs the units that the store lacks. A unit that fails is noted, and the others go on."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from harness.components.progress import Progress
from harness.execution.failures import results_of
from harness.execution.ledger import Ledger
from harness.planning.units import Unit
from harness.records.outcomes import Failure, Outcome

# Units that are computed together: the budgets of one search, or else a single unit.
Job = list[Unit]
Ended = Iterator[tuple[Unit, Outcome | Failure]]
Workers = Callable[[list[Any], Ledger], Ended]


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
    for _ in progress.track(missing, "Evaluating"):
        ledger.enter(*next(results))


def _here(jobs: list[Job], ledger: Ledger, time_limit: float) -> Ended:
    for job in jobs:
        if failure := ledger.failure_among(job[0].needs):
            yield from ((unit, failure) for unit in job)
        else:
            yield from zip(
                job, results_of(job[0].outcomes(job, ledger), len(job), time_limit), strict=True
            )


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
