"""What a run would have to do, and between which times it would end."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from harness.execution.allocator import reusing_freed_memory
from harness.execution.estimator import Estimator
from harness.execution.ledger import Ledger
from harness.planning.outline import Pairing
from harness.planning.plan import Plan
from harness.storage.seeds import seeded


@dataclass(frozen=True)
class Forecast:
    """`seconds` are the attacks'. Training the models in `untrained` comes before them.

    Each of the two is a single figure within its range. Where nothing has shown how soon the images
    break, `seconds` supposes that they withstand.
    """

    units: int
    cached: int
    seconds: float
    untrained: list[str]
    training_seconds: float
    skipped: Mapping[Pairing, str]
    seconds_range: tuple[float, float]
    training_seconds_range: tuple[float, float]
    # Whether cached units or a pilot narrowed `seconds_range`.
    measured: bool

    def __str__(self) -> str:
        lines = [f"Skipped: {', '.join(pair)}: {why}" for pair, why in self.skipped.items()]
        lines.append(f"Units: {self.units}, of which {self.cached} are cached.")
        if self.untrained:
            duration = " ({} to {})".format(*_clocks(*self.training_seconds_range))
            names = ", ".join(self.untrained)
            lines.append(f"To train first: {names}{duration if self.training_seconds else ''}.")
        if self.cached < self.units:
            low, high = _clocks(*self.seconds_range)
            lines.append(
                f"Attacks: {low} to {high}, going by some of the images."
                if self.measured
                else f"Attacks: {low} if the images break at once, up to {high} if they withstand."
            )
            lines.append("Loading, analyses and reports come on top.")
        return "\n".join(lines)


def _clocks(low: float, high: float) -> tuple[timedelta, timedelta]:
    return timedelta(seconds=math.floor(low)), timedelta(seconds=math.ceil(high))


def forecast(plan: Plan, untrained: list[str]) -> Forecast:
    units, ledger = plan.units(), Ledger(plan.context)
    ledger.recall(units)
    estimator = Estimator(plan, ledger, untrained)
    with reusing_freed_memory(), seeded(plan.context.seed):
        training = estimator.training()
        attacks, measured = estimator.evaluation(units)
    return Forecast(
        units=len(units),
        cached=ledger.counts["cached"],
        seconds=attacks.likely,
        untrained=untrained,
        training_seconds=training.likely,
        skipped=plan.outline.skipped,
        seconds_range=(attacks.low, attacks.high),
        training_seconds_range=(training.low, training.high),
        measured=measured,
    )
