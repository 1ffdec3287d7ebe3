"""Adds up the time of a plan's missing units, and spends a few seconds on the longest ones."""

import math
import time
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.components.progress import doing
from harness.execution.costs import SLACK, Observation, SearchCost
from harness.execution.ledger import Ledger
from harness.execution.paces import ModelPace, model_pace, search_pace
from harness.execution.pilot import pilot
from harness.execution.spans import Span
from harness.judging.judge import PICKING_DRAWS, SCORING_DRAWS
from harness.planning.assemblies import root_of
from harness.planning.keyed_models import KeyedModel
from harness.planning.plan import Plan
from harness.planning.units import AttackUnit, CleanUnit, ProbeUnit, ReplayUnit, Unit
from harness.search.steering import RANDOM_MODEL_DRAWS
from harness.search.traits import Setting, work_of

# A search gets a pilot if its range ends after this many seconds, and is wider than this factor.
LONG_SECONDS, WIDE = 20, 4
# A pilot takes up to this share of that end. All of them share these seconds, but not in crumbs.
PILOT_SHARE, PILOT_SECONDS, FAIR_SECONDS = 0.1, 20, 5
# What one checkpoint shows about another is worth this many of that one's own images.
OTHER_CHECKPOINT_IMAGES = 4
TRAINED_ACCURACY = Span(0.3, 0.9, 1)
# A step of training, in gradients for the input, which a batch of this size is timed for.
TRAINING_COST, TRAINING_BATCH = Span(0.5, 1.5, 4), 32
# What a process does once: for a first search it compiles kernels, and an optimizer imports a lot.
FIRST_UNIT_SECONDS, FIRST_TRAINING_SECONDS = Span(0, 0, 1), Span(0, 1, 5)
# Verdicts on each image: a broken one is judged again in 8 bits.
VERDICTS = Span(1 / SLACK, 1.5, 3 * SLACK)
# To check, measure and store a unit: for each unit, and for each value of its images.
UNIT_SECONDS, VALUE_SECONDS = Span(0.001, 0.005, 0.05), Span(0, 2e-8, 2e-7)
# Probes declare no work. This allows for a few gradients of a few images, however small the sample.
PROBE_GRADIENTS, PROBED_IMAGES = Span(0, 4, 16), (8, 64)


@dataclass
class _Searches:
    """Those of one attack, threat and budget, on one model or on the checkpoints of one curve."""

    # By job, since the budgets of one job share a search.
    missing: dict[Hashable, AttackUnit] = field(default_factory=dict)
    seen: dict[KeyedModel, dict[Hashable, Observation]] = field(default_factory=dict)

    def note(self, unit: AttackUnit, observation: Observation | None) -> None:
        if observation and observation.images:
            self.seen.setdefault(unit.model, {})[unit.job] = observation


class Estimator:
    """It asks for one classifier of each curve, and only where something is missing."""

    def __init__(self, plan: Plan, ledger: Ledger, untrained: list[str]) -> None:
        self._plan, self._ledger, self._untrained = plan, ledger, untrained
        self._last_of_curve = {model.curve: model for model in plan.models.values() if model.curve}
        self._pace, self._cost = cache(self._time_model), cache(self._time_search)

    def training(self) -> Span:
        total = Span()
        for name in self._untrained:
            gradients = self._plan.experiment.subjects[name].model.fit_gradients
            pace = self._pace(self._plan.models[name]).gradient
            total += TRAINING_COST * pace.seconds(gradients / TRAINING_BATCH, gradients)
        return total + FIRST_TRAINING_SECONDS if total.high else total

    def evaluation(self, units: list[Unit]) -> tuple[Span, bool]:
        """The seconds, and whether any search that is missing was seen at work."""
        missing = [unit for unit in units if unit.key not in self._ledger.records]
        groups = self._grouped(units)
        spans = [self._searching(each) for each in groups]
        self._run_pilots(groups, spans)
        total = sum([*map(self._searching, groups), *map(self._judging, missing)], Span())
        return total + FIRST_UNIT_SECONDS * bool(missing), any(each.seen for each in groups)

    def _grouped(self, units: list[Unit]) -> list[_Searches]:
        groups: dict[KeyedModel, dict[Hashable, _Searches]] = defaultdict(dict)
        for unit in units:
            if not isinstance(unit, AttackUnit):
                continue
            budget = unit.eps if unit.traits.kind_under(unit.threat) == "budgeted" else None
            key = unit.code.digest, budget, unit.targets is None
            group = groups[self._timed_for(unit.model)].setdefault(key, _Searches())
            record, rows = self._ledger.records.get(unit.key), self._attacked_rows(unit)
            if record and rows is not None and record.facts["seconds"]:
                group.note(unit, Observation.of(record, rows))
            if not record and (unit.proves or unit.threat.allows_a_change(unit.eps)):
                group.missing[unit.job] = unit
        # Model by model, so that a checkpoint is loaded once for all its timings.
        return [each for own in groups.values() for each in own.values() if each.missing]

    def _run_pilots(self, groups: list[_Searches], spans: list[Span]) -> None:
        wanted = [
            (span.high, unit, group)
            for group, span in zip(groups, spans, strict=True)
            if span.high > max(LONG_SECONDS, WIDE * span.low) and (unit := self._to_pilot(group))
        ]
        end, unseen = time.perf_counter() + PILOT_SECONDS, sum(high for high, *_ in wanted)
        for high, unit, group in sorted(wanted, key=lambda each: -each[0]):
            if (left := end - time.perf_counter()) < 1:
                return
            seconds = min(max(left * high / unseen, FAIR_SECONDS), left, PILOT_SHARE * high)
            with doing(f"Trying {unit.title}"):
                group.note(unit, pilot(unit, self._cost_of(group), seconds))
            unseen -= high

    def _to_pilot(self, group: _Searches) -> AttackUnit | None:
        """None on a model that may be a paid service, nor for an attack that imports a library."""
        units = list(group.missing.values())
        unit = next(each for each in units if each.model is units[-1].model)
        is_ready = unit.model.profile.differentiable and self._is_trained(unit.model)
        return unit if is_ready and not (group.seen or unit.traits.requires) else None

    def _searching(self, group: _Searches) -> Span:
        cost, total = self._cost_of(group), Span()
        everything = [each for own in group.seen.values() for each in own.values()]
        for unit in group.missing.values():
            images = self._attacked_images(unit)
            own = group.seen.get(unit.model, {})
            if (tried := own.get(unit.job)) and tried.is_whole:
                span = Span(1 / SLACK, 1, SLACK) * tried.seconds
            elif own:
                span = cost.observed(images, list(own.values()), math.inf)
            elif everything:
                span = cost.observed(images, everything, OTHER_CHECKPOINT_IMAGES)
            else:
                span = cost.declared(images)
            total += span.at_most(self._plan.experiment.suite.header.time_limit)
        return total

    def _judging(self, unit: Unit) -> Span:
        """All of a unit but its search."""
        pace = self._pace(self._timed_for(unit.model))
        if isinstance(unit, ProbeUnit):
            fewest, most = PROBED_IMAGES
            images = min(max(pace.timed_images, fewest), most)
            return UNIT_SECONDS + PROBE_GRADIENTS * pace.gradient.seconds(1, images)
        assert isinstance(unit, CleanUnit | AttackUnit | ReplayUnit)
        images = len(unit.chunk if isinstance(unit, CleanUnit) else unit.clean.chunk)
        profile = unit.model.profile
        draws = PICKING_DRAWS + SCORING_DRAWS if profile.random else 1
        verdict = draws * pace.forward.seconds(images if profile.shares_draws else 1, images)
        values = images * math.prod(self._plan.experiment.data.shape)
        return UNIT_SECONDS + VALUE_SECONDS * values + VERDICTS * verdict

    def _attacked_rows(self, unit: AttackUnit) -> NDArray[np.int64] | None:
        if clean := self._ledger.records.get(unit.clean.key):
            return np.flatnonzero(clean.arrays["holds"] + clean.arrays["picking"])
        return None

    def _attacked_images(self, unit: AttackUnit) -> Span:
        if (rows := self._attacked_rows(unit)) is not None:
            return Span.exactly(len(rows))
        pace = self._pace(timed := self._timed_for(unit.model))
        worth = min(pace.timed_images, math.inf if timed is unit.model else OTHER_CHECKPOINT_IMAGES)
        accuracy = Span.of_share(pace.accuracy, worth)
        if not self._is_trained(unit.model):
            accuracy = TRAINED_ACCURACY
        elif unit.model.profile.random:  # One correct draw in many is enough to be attacked.
            accuracy = Span(accuracy.low, accuracy.high, 1)
        return accuracy * len(unit.clean.chunk)

    def _is_trained(self, model: KeyedModel) -> bool:
        return root_of(self._plan.experiment.suite, model.name) not in self._untrained

    def _timed_for(self, model: KeyedModel) -> KeyedModel:
        return self._last_of_curve[model.curve] if model.curve else model

    def _first_images(self) -> Tensor:
        return self._ledger.images(self._plan.experiment.sample.chunks[0])

    def _time_model(self, model: KeyedModel) -> ModelPace:
        labels = self._plan.context.tensor(self._plan.experiment.sample.chunks[0].labels)
        with doing(f"Timing {model.name}"):
            return model_pace(model.classifier, self._first_images(), labels)

    def _cost_of(self, group: _Searches) -> SearchCost:
        return self._cost(next(iter(group.missing.values())))

    def _time_search(self, unit: AttackUnit) -> SearchCost:
        timed, threat, traits = self._timed_for(unit.model), unit.threat, unit.traits
        pace, model = self._pace(timed), timed.classifier
        targets = None if unit.targets is None else torch.tensor(unit.targets)
        shown = model if traits.minds_rejection else model.without_rejection
        setting = Setting(shown, threat, self._plan.experiment.data, targets, unit.attack.options)
        images = self._first_images()[: pace.timed_images]
        return SearchCost(
            work=work_of(unit.attack, setting),
            model=pace,
            search=search_pace(model, images, threat, unit.eps if unit.eps < math.inf else 1),
            draws=RANDOM_MODEL_DRAWS if model.random else 1,
            one_by_one=bool(threat.queries) and not traits.metered,
            minimal=traits.kind_under(threat) == "minimal",
            proves=unit.proves,
        )
