"""What a run would have to do, and about how long its attacks would take."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

from harness.execution.ledger import recall
from harness.models.lineup import Contender
from harness.planning.plan import Pairing, Plan
from harness.planning.units import AttackUnit

STEP_OPTIONS = ("steps", "max_iter", "n_queries", "restarts", "rounds", "binary_search_steps")
PASSES_OF_A_STRONG_ATTACK = 400
PASSES_OF_AN_UNKNOWN_ATTACK = 100


@dataclass(frozen=True)
class Forecast:
    units: int
    cached: int
    seconds: float
    untrained: list[str]
    skipped: dict[Pairing, str]

    def __str__(self) -> str:
        lines = [f"Skipped: {', '.join(pair)}: {why}" for pair, why in self.skipped.items()]
        lines.append(f"Units: {self.units}, of which {self.cached} are cached.")
        if self.cached < self.units:
            lines.append(f"Attacks: roughly {timedelta(seconds=math.ceil(self.seconds))}.")
        if self.untrained:
            lines.append(f"To train first: {', '.join(self.untrained)}.")
        return "\n".join(lines)


def forecast(plan: Plan, untrained: list[str]) -> Forecast:
    """An attack is timed by its cached units on that model, or else by its passes."""
    units = plan.units()
    ledger = recall(units, plan.bench)
    seen: dict[object, list[float]] = defaultdict(list)
    missing: dict[object, AttackUnit] = {}
    for unit in (each for each in units if isinstance(each, AttackUnit)):
        if record := ledger.records.get(unit.key):
            seen[unit.model, unit.attack].append(record.facts["seconds"] / len(unit.clean.chunk))
        else:
            missing[unit.job] = unit

    @cache
    def seconds_per_pass(model: Contender) -> float:
        images = plan.bench.images(plan.lineup.sample.chunks[0])[:32]
        times = []
        for _ in range(2):
            start = time.perf_counter()
            model.classifier.predict(images).cpu()
            times.append(time.perf_counter() - start)
        return 2 * min(times) / len(images)  # A gradient costs about two forward passes.

    seconds = 0.0
    for unit in missing.values():
        known = seen.get((unit.model, unit.attack))
        per_image = (
            sum(known) / len(known) if known else _passes(unit) * seconds_per_pass(unit.model)
        )
        seconds += per_image * len(unit.clean.chunk)
    return Forecast(len(units), ledger.cached, seconds, untrained, plan.outline.skipped)


def _passes(unit: AttackUnit) -> float:
    options = dict(unit.attack.options)
    counts = [options[name] for name in STEP_OPTIONS if isinstance(options.get(name), int)]
    if unit.traits.one_step or counts:
        return float(math.prod(counts))
    return PASSES_OF_A_STRONG_ATTACK if unit.traits.strong else PASSES_OF_AN_UNKNOWN_ATTACK
