"""Runs the units that the store lacks. A unit that fails is noted, and the others go on."""

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from harness.execution.endings import Ending, endings_of
from harness.execution.ledger import Ledger
from harness.planning.units import Unit
from harness.progress import Progress

# Units that are computed together: the budgets of one search, or else a single unit.
Job = list[Unit]
Endings = Iterator[tuple[Unit, Ending]]
Workers = Callable[[list[Any]], Endings]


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
        endings = _spread(jobs, ledger, time_limit, workers)
    else:
        endings = _here(jobs, ledger, time_limit)
    for _ in progress.track(missing, "Evaluating"):
        ledger.enter(*next(endings))


def _here(jobs: list[Job], ledger: Ledger, time_limit: float) -> Endings:
    for job in jobs:
        if failure := ledger.failure_among(job[0].needs):
            yield from ((unit, failure) for unit in job)
        else:
            yield from zip(job, endings_of(job[0].outcomes(job), len(job), time_limit), strict=True)


def _spread(jobs: list[Job], ledger: Ledger, time_limit: float, workers: Workers) -> Endings:
    """What attacks need runs first, and what needs attacks last."""
    yield from _here([job for job in jobs if not job[0].needs], ledger, time_limit)
    sent: list[Job] = []
    kept: list[Job] = []
    for job in (job for job in jobs if job[0].needs):
        (sent if job[0].travels and not ledger.failure_among(job[0].needs) else kept).append(job)
    if sent:
        yield from workers(sent)
    yield from _here(kept, ledger, time_limit)
