"""Which units are done, how each ended, and what the next one reads of them."""

from collections.abc import Hashable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from harness.data.sampling import Chunk
from harness.planning.keyed_models import KeyedModel
from harness.planning.units import RunContext, Unit
from harness.records.outcomes import Arrays, Failure, Outcome, Record
from harness.storage.reads import Reads, are_current, of_files, state_of, without_code
from harness.suite.privacy.guard import current_secrets


class Ledger:
    """The one thing in a run that changes as units end."""

    def __init__(self, context: RunContext) -> None:
        self.records: dict[str, Record] = {}
        self.failures: dict[str, Failure] = {}
        # They add up to all units. Those that needed a failed one, if any, are `not started`.
        self.counts = {"computed": 0, "cached": 0, "failed": 0}
        self._context = context
        # Code may keep what it read for one unit and use it in the next.
        self._reads: dict[int, Reads] = {}
        self.images = lru_cache(1)(self._read_images)
        self.memo = lru_cache(1)(self._new_memo)

    def recall(self, units: Iterable[Unit]) -> None:
        """Takes from the store the units that it has, unless what they read has changed."""
        state = cache(state_of)
        for unit in units:
            record = self._context.store.load(unit.key, needs_images=unit.keeps_images)
            if record and are_current(record.facts["reads"], state):
                self.records[unit.key] = record
                self.counts["cached"] += 1

    def enter(self, unit: Unit, result: Outcome | Failure) -> None:
        if isinstance(result, Failure):
            self.failures[unit.key] = result
            state = "not started" if self.failure_among(unit.needs) else "failed"
            self.counts[state] = self.counts.get(state, 0) + 1
            return
        facts = result.record.facts | {"reads": self._all_reads(unit, result.record)}
        record = Record(result.record.arrays, current_secrets().hidden_in(facts))
        self._context.store.save(unit.key, record, result.images if unit.keeps_images else None)
        self.records[unit.key] = record
        self.counts["computed"] += 1

    def record_of(self, unit: Unit) -> Record:
        return self.records[unit.key]

    def failure_among(self, units: Sequence[Unit]) -> Failure | None:
        return next((self.failures[unit.key] for unit in units if unit.key in self.failures), None)

    def joined(self, units: Sequence[Unit]) -> Arrays:
        """The units' arrays, end to end."""
        parts = [self.record_of(unit).arrays for unit in units]
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([np.atleast_1d(p[name]) for p in parts]) for name in parts[0]}

    def _read_images(self, chunk: Chunk) -> Tensor:
        return self._context.data.test.take(chunk.indices).to(self._context.device)

    def _new_memo(self, model: KeyedModel) -> dict[Hashable, Any]:
        return {}

    def _all_reads(self, unit: Unit, record: Record) -> Reads:
        # A worker's copies of the suite's files are not the ones to watch.
        reads = own = without_code(record.facts["reads"]) if unit.travels else record.facts["reads"]
        for author in filter(None, (unit.author, unit.model)):
            self._reads[id(author)] = own | self._reads.get(id(author), {})
            reads = reads | self._reads[id(author)]
        for need in unit.needs:
            reads = self.record_of(need).facts["reads"] | reads
        return reads | of_files(unit.model.contents.files | unit.code.files)
