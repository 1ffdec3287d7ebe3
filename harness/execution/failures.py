"""Runs the units of a job, and turns what stops one into its failure."""

import logging
from collections.abc import Iterator

from harness.execution.deadline import OutOfTime, deadline
from harness.planning.keyed_models import KeyedModel
from harness.records.errors import InputError, OutsideBudget, Rejected, describe
from harness.records.outcomes import Failure, Outcome, Record
from harness.storage.reads import Reads, noting_reads

logger = logging.getLogger("harness")


def results_of(
    outcomes: Iterator[Outcome], count: int, time_limit: float
) -> Iterator[Outcome | Failure]:
    """The first `count` outcomes. From the first error on, its failure stands in for them."""
    failure, reads = None, Reads()

    def next_outcome() -> Outcome:
        with noting_reads(reads):
            record, images = next(outcomes)
        return Outcome(Record(record.arrays, record.facts | {"reads": dict(reads)}), images)

    for _ in range(count):
        try:
            with deadline(time_limit):
                result: Outcome | Failure = failure or next_outcome()
        except (Exception, SystemExit, OutOfTime) as error:
            logger.debug("A unit failed", exc_info=True)
            result = failure = _failure(error, time_limit)
        yield result


def failure_to_load(model: KeyedModel) -> Failure | None:
    """A checkpoint may have changed or gone since the run was planned."""
    try:
        model.load()
    except InputError as error:
        return Failure(str(error))
    return None


def _failure(error: BaseException, time_limit: float) -> Failure:
    if isinstance(error, OutOfTime):
        return too_late(time_limit)
    reason = str(error) if isinstance(error, Rejected) else describe(error)
    return Failure(reason, outside_budget=isinstance(error, OutsideBudget))


def too_late(time_limit: float) -> Failure:
    return Failure(f"stopped at the time limit of {time_limit:g} s for a unit")
