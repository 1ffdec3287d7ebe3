"""Which units are done, and how each ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.execution.endings import Ending
from harness.planning.units import Bench, Unit
from harness.storage.store import Record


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

    def enter(self, unit: Unit, ending: Ending) -> None:
        """Stores the unit's outcome, or notes its failure."""
        if isinstance(ending, str):
            self.failures[unit.key] = ending
            self.failed += not self.failure_among(unit.needs)
            return
        record, images = ending
        unit.bench.store.save(unit.key, record, images if unit.keeps_images else None)
        self.records[unit.key] = record
        self.computed += 1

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
