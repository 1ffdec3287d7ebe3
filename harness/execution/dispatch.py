"""Runs the units that the store lacks. A unit that fails is noted, and the others go on."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from harness.attacks.attempts import Outcome
from harness.attacks.judge import Rejected
from harness.errors import describe
from harness.execution.deadline import OutOfTime, deadline
from harness.planning.units import AttackUnit, Bench, CleanUnit, Unit
from harness.progress import Progress
from harness.storage.store import Record

logger = logging.getLogger("harness")

# Units that are computed together: the budgets of one search, or else a single unit.
Job = list[Unit]
# An outcome, or the reason why there is none.
Ending = Outcome | str
Elsewhere = Callable[[list[Job]], Iterator[tuple[Unit, Ending]]]


@dataclass
class Ledger:
    """How each unit ended, by key."""

    records: dict[str, Record]
    failures: dict[str, str] = field(default_factory=dict)
    computed: int = 0
    cached: int = 0
    # Leaves out the units that never started because they needed a failed one.
    failed: int = 0

    def failure_among(self, units: Sequence[Unit]) -> str | None:
        return next((self.failures[unit.key] for unit in units if unit.key in self.failures), None)

    def counts(self) -> dict[str, int]:
        return {"computed": self.computed, "cached": self.cached, "failed": self.failed}


def recall(units: list[Unit], bench: Bench) -> Ledger:
    """A ledger of the units that the store has."""
    ledger = Ledger(bench.records)
    for unit in units:
        if record := bench.store.load(unit.key, needs_images=unit.keeps_images):
            ledger.records[unit.key] = record
            ledger.cached += 1
    return ledger


def execute(
    units: list[Unit],
    ledger: Ledger,
    progress: Progress,
    time_limit: float,
    elsewhere: Elsewhere | None = None,
) -> None:
    """Computes and stores the units that `ledger` lacks; the attacks `elsewhere`, if given."""
    missing = [unit for unit in units if unit.key not in ledger.records]
    jobs = [list(job) for _, job in groupby(missing, lambda unit: unit.job)]

    def here(jobs: list[Job]) -> Iterator[tuple[Unit, Ending]]:
        for job in jobs:
            failure = ledger.failure_among(job[0].needs)
            endings = [failure] * len(job) if failure else _endings_here(job, time_limit)
            yield from zip(job, endings, strict=True)

    def spread(elsewhere: Elsewhere) -> Iterator[tuple[Unit, Ending]]:
        yield from here([job for job in jobs if isinstance(job[0], CleanUnit)])
        travels = {
            job[0]
            for job in jobs
            if isinstance(job[0], AttackUnit) and job[0].travels
            if not ledger.failure_among(job[0].needs)
        }
        yield from elsewhere([job for job in jobs if job[0] in travels])
        yield from here([j for j in jobs if not (j[0] in travels or isinstance(j[0], CleanUnit))])

    endings = spread(elsewhere) if elsewhere else here(jobs)
    for _ in progress.track(missing, "Evaluating"):
        unit, ending = next(endings)
        if isinstance(ending, str):
            ledger.failures[unit.key] = ending
            ledger.failed += not ledger.failure_among(unit.needs)
        else:
            record, images = ending
            unit.bench.store.save(unit.key, record, images if unit.keeps_images else None)
            ledger.records[unit.key] = record
            ledger.computed += 1


def _endings_here(job: Job, time_limit: float) -> Iterator[Ending]:
    return endings_of(job[0].outcomes(job), len(job), time_limit)


def endings_of(outcomes: Iterator[Outcome], count: int, time_limit: float) -> Iterator[Ending]:
    """The first `count` outcomes. From the first error on, its reason stands in for them."""
    failure = None
    for _ in range(count):
        try:
            with deadline(time_limit):
                ending: Ending = failure or next(outcomes)
        except (Exception, SystemExit, OutOfTime) as error:
            logger.debug("A unit failed", exc_info=True)
            plain = isinstance(error, Rejected | OutOfTime)
            ending = failure = str(error) if plain else describe(error)
        yield ending
