"""The seconds of a search on one chunk: by what it declares, and then by what it was seen to do."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.execution.paces import ModelPace, Pace
from harness.execution.spans import Span
from harness.records.outcomes import Record
from harness.search.traits import Work

# A timing can be off by this factor, on a machine that is no busier later than now.
SLACK = 1.5
# An attack does from this little to this much between passes, in plain steps of the kernel.
LEAST_BOOKKEEPING, MOST_BOOKKEEPING = 0.2, 2
# An attack may make this many fast copies.
MOST_SET_UPS = 2
# The passes for a chunk, beside those for an image, can be off by this factor.
PER_CHUNK_DOUBT = 3


class Observation(NamedTuple):
    """One search, cached or in a pilot. Its `withstood` images stayed unbroken."""

    images: int
    withstood: int
    seconds: float
    # Whether it had all the images of its unit.
    is_whole: bool

    @classmethod
    def of(cls, record: Record, rows: NDArray[np.int64], is_whole: bool = True) -> "Observation":
        """`rows` are the attacked images."""
        withstood = int((record.arrays["holds"][rows] >= 0.5).sum())
        return cls(len(rows), withstood, record.facts["seconds"], is_whole)


@dataclass(frozen=True)
class SearchCost:
    work: Work
    model: ModelPace
    search: Pace
    # For each gradient.
    draws: int
    # An attack that is not `metered` gets one image at a time under a query limit.
    one_by_one: bool
    minimal: bool
    proves: bool

    def declared(self, images: Span) -> Span:
        """From every image breaking at once to every image withstanding."""
        low = self._least(images.low) / SLACK
        return Span(low, self.most(images.likely), self.most(images.high) * SLACK)

    def most(self, images: float) -> float:
        work = self.work
        calls = self._calls * (images if self.one_by_one else min(images, 1))
        passes = work.most * images + work.per_chunk * min(images, 1)
        steps = self.search.times(MOST_BOOKKEEPING).seconds(calls, passes)
        return self._pass.seconds(calls, passes) + steps + MOST_SET_UPS * self.model.set_up

    def observed(self, images: Span, seen: Sequence[Observation], worth: float) -> Span:
        """Scales up what was `seen`, which tells as much about the rest as `worth` images do."""
        count = sum(each.images for each in seen)
        share, worth = sum(each.withstood for each in seen) / count, min(worth, count)
        # A search that breaks every image never gets to the passes for a chunk.
        per_chunk = 1 if share else 0
        doubts = per_chunk / PER_CHUNK_DOUBT, PER_CHUNK_DOUBT
        low = min(self._scaled(seen, images.low, each) for each in doubts)
        high = max(self._scaled(seen, images.high, each) for each in doubts)
        likely = self._scaled(seen, images.likely, per_chunk)
        if share and not self.proves and not self.minimal:  # Those that withstand take the time.
            shares = Span.of_share(share, worth)
            low, high = low * shares.low / share, high * shares.high / share
        else:
            high += self.most(images.high * Span.of_share(0, worth).high)
            if not self.minimal and worth < images.low:  # One hard image may have taken it all.
                low *= worth * Span.of_share(1 / worth, worth).low
        declared = self.declared(images)
        # What was seen counts for more than what was declared, where the two disagree.
        low = max(low / SLACK, min(declared.low, likely / SLACK))
        return Span(low, likely, min(high * SLACK, max(declared.high, likely * SLACK)))

    def _scaled(self, seen: Sequence[Observation], images: float, per_chunk: float) -> float:
        """In proportion to the declared most, with that multiple of its passes for a chunk."""
        work = replace(self.work, per_chunk=per_chunk * self.work.per_chunk)
        most = replace(self, work=work).most
        rate = sum(each.seconds for each in seen) / sum(most(each.images) for each in seen)
        return rate * most(images)

    @property
    def _calls(self) -> float:
        work = self.work
        return work.most if work.calls is None else min(work.calls, work.most + work.per_chunk)

    @property
    def _pass(self) -> Pace:
        return self.model.gradient.times(self.draws) if self.work.gradients else self.model.forward

    def _least(self, images: float) -> float:
        work = self.work
        calls = min(work.fewest, self._calls * work.fewest / max(work.most, 1)) * min(images, 1)
        fastest = self._pass.times(min(self.model.fast_share, 1) / self.draws)
        paces = fastest, self.search.times(LEAST_BOOKKEEPING)
        return sum(pace.seconds(calls, work.fewest * images) for pace in paces)
