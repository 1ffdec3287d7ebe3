"""Runs the units that the store lacks. A unit that fails is noted, and the others go on."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.errors import describe
from harness.judge import Rejected
from harness.progress import Progress
from harness.store import Record
from harness.units import Bench, Unit

logger = logging.getLogger("harness")


@dataclass
class Ledger:
    """How each unit ended, by key."""

    records: dict[str, Record]
    failures: dict[str, str] = field(default_factory=dict)
    computed: int = 0
    cached: int = 0

    def failure_among(self, units: Sequence[Unit]) -> str | None:
        return next((self.failures[unit.key] for unit in units if unit.key in self.failures), None)

    def counts(self) -> dict[str, int]:
        return {"computed": self.computed, "cached": self.cached, "failed": len(self.failures)}


def execute(units: list[Unit], bench: Bench, progress: Progress, *, fresh: bool) -> Ledger:
    ledger = Ledger(bench.records)
    for unit in [] if fresh else units:
        if record := bench.store.load(unit.key, needs_images=unit.keeps_images):
            ledger.records[unit.key] = record
            ledger.cached += 1
    missing = [unit for unit in units if unit.key not in ledger.records]
    for unit in progress.track(missing, "Evaluating"):
        if failure := ledger.failure_among(unit.needs):
            ledger.failures[unit.key] = failure
            continue
        try:
            record, images = unit.compute()
        except (Exception, SystemExit) as error:
            logger.debug("A unit of %s failed", unit.model.name, exc_info=True)
            ledger.failures[unit.key] = str(error) if type(error) is Rejected else describe(error)
            continue
        bench.store.save(unit.key, record, images if unit.keeps_images else None)
        ledger.records[unit.key] = record
        ledger.computed += 1
    return ledger
