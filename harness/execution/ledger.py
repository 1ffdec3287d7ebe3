"""Which units are done, and how each ended."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

from harness.execution.endings import Ending
from harness.planning.units import Bench, Unit
from harness.privacy.guard import current_secrets
from harness.storage.reads import Reads, are_current, of_files, state_of, without_code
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
    # Code may keep what it read for one unit and use it in the next.
    _reads: dict[int, Reads] = field(default_factory=dict)

    def failure_among(self, units: Sequence[Unit]) -> str | None:
        return next((self.failures[unit.key] for unit in units if unit.key in self.failures), None)

    def enter(self, unit: Unit, ending: Ending) -> None:
        """Stores the unit's outcome, or notes its failure."""
        if isinstance(ending, str):
            self.failures[unit.key] = ending
            self.failed += not self.failure_among(unit.needs)
            return
        record, images = ending
        facts = record.facts | {"reads": self._all_reads(unit, record)}
        record = Record(record.arrays, current_secrets().hidden_in(facts))
        unit.bench.store.save(unit.key, record, images if unit.keeps_images else None)
        self.records[unit.key] = record
        self.computed += 1

    def _all_reads(self, unit: Unit, record: Record) -> Reads:
        """A worker's copies of the suite's files are not the ones to watch."""
        own = without_code(record.facts["reads"]) if unit.travels else record.facts["reads"]
        reads = own
        for author in filter(None, (unit.author, unit.model)):
            self._reads[id(author)] = own | self._reads.get(id(author), {})
            reads = reads | self._reads[id(author)]
        for need in unit.needs:
            reads = self.records[need.key].facts["reads"] | reads
        return reads | of_files(unit.model.contents.files | unit.code.files)

    def counts(self) -> dict[str, int]:
        return {"computed": self.computed, "cached": self.cached, "failed": self.failed}


def recall(units: list[Unit], bench: Bench) -> Ledger:
    """A ledger of the units that the store has."""
    ledger, state = Ledger(bench.records), cache(state_of)
    for unit in units:
        record = bench.store.load(unit.key, needs_images=unit.keeps_images)
        if record and are_current(record.facts["reads"], state):
            ledger.records[unit.key] = record
            ledger.cached += 1
    return ledger
