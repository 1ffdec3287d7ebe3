"""How a unit ends: with its outcome, or with the reason why there is none."""

import logging
from collections.abc import Iterator

from harness.attacks.attempts import Outcome
from harness.attacks.judge import Rejected
from harness.errors import describe
from harness.execution.deadline import OutOfTime, deadline
from harness.storage.reads import Reads, noting_reads
from harness.storage.store import Record

Ending = Outcome | str
logger = logging.getLogger("harness")


def endings_of(outcomes: Iterator[Outcome], count: int, time_limit: float) -> Iterator[Ending]:
    """The first `count` outcomes. From the first error on, its reason stands in for them."""
    failure, reads = None, Reads()

    def next_outcome() -> Outcome:
        with noting_reads(reads):
            record, images = next(outcomes)
        return Record(record.arrays, record.facts | {"reads": dict(reads)}), images

    for _ in range(count):
        try:
            with deadline(time_limit):
                ending: Ending = failure or next_outcome()
        except (Exception, SystemExit, OutOfTime) as error:
            logger.debug("A unit failed", exc_info=True)
            ending = failure = _reason(error, time_limit)
        yield ending


def _reason(error: BaseException, time_limit: float) -> str:
    if isinstance(error, OutOfTime):
        return too_late(time_limit)
    return str(error) if isinstance(error, Rejected) else describe(error)


def too_late(time_limit: float) -> str:
    return f"stopped at the time limit of {time_limit:g} s for a unit"
