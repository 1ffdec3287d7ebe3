"""What a run would have to do, and about how long that would take."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

from harness.execution.ledger import Ledger
from harness.models.devices import wait_for
from harness.planning.keyed_models import KeyedModel
from harness.planning.outline import Pairing
from harness.planning.plan import Plan
from harness.planning.units import AttackUnit, Unit

STEPS_OF_AN_UNKNOWN_ATTACK = 100
# In forward passes.
GRADIENT_COST = 2
TIMED_IMAGES = 64


@dataclass(frozen=True)
class Forecast:
    """`seconds` are the attacks'. Training the models in `untrained` comes before them."""

    units: int
    cached: int
    seconds: float
    untrained: list[str]
    training_seconds: float
    skipped: Mapping[Pairing, str]

    def __str__(self) -> str:
        lines = [f"Skipped: {', '.join(pair)}: {why}" for pair, why in self.skipped.items()]
        lines.append(f"Units: {self.units}, of which {self.cached} are cached.")
        if self.untrained:
            duration = f" ({_roughly(self.training_seconds)})" if self.training_seconds else ""
            lines.append(f"To train first: {', '.join(self.untrained)}{duration}.")
        if self.cached < self.units:
            lines.append(f"Attacks: {_roughly(self.seconds)}.")
        return "\n".join(lines)


def _roughly(seconds: float) -> str:
    return f"roughly {timedelta(seconds=math.ceil(seconds))}"


def forecast(plan: Plan, untrained: list[str]) -> Forecast:
    experiment, units = plan.experiment, plan.units()
    ledger = Ledger(plan.context)
    ledger.recall(units)

    @cache
    def seconds_per_pass(model: KeyedModel) -> float:
        images, times = ledger.images(experiment.sample.chunks[0])[:TIMED_IMAGES], []
        for _ in range(2):
            start = time.perf_counter()
            model.classifier.predict(images)
            wait_for(experiment.device)
            times.append(time.perf_counter() - start)
        return min(times) / len(images)

    training = GRADIENT_COST * sum(
        experiment.subjects[name].model.fit_gradients * seconds_per_pass(plan.models[name])
        for name in untrained
    )
    attacks = _attack_seconds(units, ledger, seconds_per_pass)
    return Forecast(
        len(units), ledger.counts["cached"], attacks, untrained, training, plan.outline.skipped
    )


def _attack_seconds(
    units: list[Unit], ledger: Ledger, seconds_per_pass: Callable[[KeyedModel], float]
) -> float:
    """An attack is timed by its cached units on that model, or else by its passes."""
    seen: dict[object, list[float]] = defaultdict(list)
    missing: dict[object, AttackUnit] = {}
    for unit in (each for each in units if isinstance(each, AttackUnit)):
        if record := ledger.records.get(unit.key):
            seen[unit.model, unit.attack].append(record.facts["seconds"] / len(unit.clean.chunk))
        else:
            missing[unit.job] = unit

    def per_image(unit: AttackUnit) -> float:
        if known := seen.get((unit.model, unit.attack)):
            return sum(known) / len(known)
        return _attack_passes(unit) * seconds_per_pass(unit.model)

    return sum(per_image(unit) * len(unit.clean.chunk) for unit in missing.values())


def _attack_passes(unit: AttackUnit) -> float:
    options, traits = dict(unit.attack.options), unit.traits
    counts = [options[name] for name in traits.counts if isinstance(options.get(name), int)]
    if traits.passes:
        return traits.passes * float(math.prod(counts))
    steps = math.prod(counts) if traits.one_step or counts else STEPS_OF_AN_UNKNOWN_ATTACK
    return float(steps) * (GRADIENT_COST if traits.gradient else 1)
