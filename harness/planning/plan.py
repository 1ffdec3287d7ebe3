"""Turns a suite into trials, and trials into units."""

import math
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from harness.attacks.traits import (
    Setting,
    attack_traits,
    goal_of,
    reason_to_skip,
    require_libraries,
)
from harness.components.configured import configure
from harness.components.options import Context
from harness.components.registry import Registry
from harness.models.classifier import Classifier
from harness.models.lineup import Contender, Lineup, not_cached
from harness.output.results import Trial
from harness.planning.analyses import Analysis, Probe, Replay, Study
from harness.planning.units import AttackUnit, Bench, CleanUnit, ProbeUnit, ReplayUnit, Unit
from harness.storage.contents import contents_of
from harness.storage.fingerprint import digest, named_files
from harness.suite.threats import Threat

KEPT_IMAGE_BYTES = 200 * 2**20
GALLERY_IMAGES = 32
MOST_ROWS = 100_000
MOST_IMAGE_ROWS = 50_000_000
NO_GRADIENT = "the model's output has no gradient to its input"

Pairing = tuple[str, str, str]


@dataclass
class Outline:
    """What will run and what is skipped. Making it checks the attacks and analyses."""

    targets: dict[str, NDArray[np.int64]] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    skipped: dict[Pairing, str] = field(default_factory=dict)
    probes: dict[str, list[Probe]] = field(default_factory=dict)
    replays: list[Replay] = field(default_factory=list)


def outline(lineup: Lineup, models: Mapping[str, Classifier]) -> Outline:
    suite, found = lineup.suite, Outline()
    for name, threat in suite.threats.items():
        if threat.target:
            found.targets[name] = lineup.sample.targets(threat.target, lineup.classes)
    budgets = sum(len(threat.eps) for threat in suite.threats.values())
    rows = len(models) * budgets * len(suite.attacks)
    for product, count, limit in (
        ("models × budgets × attacks", rows, MOST_ROWS),
        ("models × budgets × attacks × images", rows * len(lineup.sample), MOST_IMAGE_ROWS),
    ):
        if count > limit:
            suite.file.complain(("attacks",), f"{product} is {count:,}, and the limit is {limit:,}")
            return found
    for name in suite.attacks:
        with suite.file.blame(*suite.origins["attacks", name]):
            _pair(found, lineup, models, name)
    _require_attacked_threats(found, lineup, models)
    order = {name: place for place, name in enumerate(models)}
    found.trials.sort(key=lambda trial: order[trial.model])
    study = Study(models, suite.threats, suite.attacks, found.trials, lineup.data, lineup.classes)
    for name, analysis in suite.analyses.items():
        with suite.file.blame(*suite.origins["analyses", name]):
            assert isinstance(analysis.options, Analysis)
            found.probes[name] = list(analysis.options.probes(study))
            found.replays += analysis.options.replays(study)
    return found


def _pair(found: Outline, lineup: Lineup, models: Mapping[str, Classifier], name: str) -> None:
    suite, attack = lineup.suite, lineup.suite.attacks[name]
    traits, reasons = attack_traits(attack), []
    for model_name, model in models.items():
        for threat_name, threat in suite.threats.items():
            targets = torch.tensor(found.targets[threat_name]) if threat.targeted else None
            setting = Setting(model, threat, lineup.data, targets, attack.options)
            reason = reason_to_skip(attack, setting)
            reasons.append(reason)
            pairing = model_name, threat_name, name
            if reason or (traits.gradient and not model.differentiable):
                found.skipped[pairing] = reason or NO_GRADIENT
            elif traits.kind == "minimal":
                found.trials.append(Trial(*pairing, None))
            else:
                found.trials += [Trial(*pairing, eps) for eps in threat.eps]
    # With a model or threat left out for its own problem, the attack may have been meant for that.
    declared = sum(block in ("models", "threats") for block, _ in suite.origins)
    if reasons and all(reasons) and declared == len(models) + len(suite.threats):
        why = "; ".join(dict.fromkeys(map(str, reasons)))
        suite.file.complain(suite.origins["attacks", name], f"it applies nowhere: {why}")


def _require_attacked_threats(
    found: Outline, lineup: Lineup, models: Mapping[str, Classifier]
) -> None:
    """A suite that relies on the default attacks expects a figure under each of its threats."""
    suite = lineup.suite
    used = {each.name for each in suite.attacks.values()}
    if not (models and used and used <= set(suite.registry.defaults("attacks"))):
        return
    for name, threat in suite.threats.items():
        if all(trial.threat != name for trial in found.trials):
            why = next((why for pair, why in found.skipped.items() if pair[1] == name), "")
            able = _attacks_for(threat, suite.registry)
            line = ", ".join([*sorted(used), *able[:1]])
            suite.file.complain(
                suite.origins["threats", name],
                f"nothing attacks this threat: {why}. These do: {', '.join(able)}. "
                f"Add one to the suite, such as:\n    attacks: [{line}]",
            )


def _attacks_for(threat: Threat, registry: Registry) -> list[str]:
    """The installed attacks that work under it, those that search within a budget first."""
    able = {}
    for component in registry.components("attacks"):
        with suppress(ValueError):  # It is not installed, or has required options.
            attack = configure("attacks", component.name, Context(registry))
            require_libraries(attack)
            traits = attack_traits(attack)
            if threat.norm in traits.norms and goal_of(threat) in traits.goals:
                able[component.name] = not traits.strong, traits.kind == "minimal", traits.one_step
    return sorted(able, key=able.__getitem__)


class Plan:
    """Every unit of a run, filed under what it answers."""

    def __init__(self, lineup: Lineup, models: dict[str, Contender], bench: Bench) -> None:
        self.lineup, self.models, self.bench = lineup, models, bench
        self.outline = outline(lineup, {name: each.classifier for name, each in models.items()})
        lineup.suite.file.stop_on_problems()
        image_bytes = 4 * math.prod(lineup.data.shape) * (1 + len(self.outline.trials))
        self.kept_images = min(
            len(lineup.sample), max(GALLERY_IMAGES, KEPT_IMAGE_BYTES // image_bytes)
        )
        self._code = {name: contents_of(each) for name, each in lineup.suite.attacks.items()}
        for name, code in self._code.items():
            if code.unseen:
                lineup.notify(not_cached("", name, code.unseen))
        self.clean = {
            name: [CleanUnit(bench=bench, model=model, chunk=each) for each in lineup.sample.chunks]
            for name, model in models.items()
        }
        self.attacks = {trial: list(self._attack_units(trial)) for trial in self.outline.trials}
        self.replays = {
            replay: [
                ReplayUnit(bench=bench, model=clean.model, clean=clean, source=source)
                for clean, source in zip(
                    self.clean[replay.model], self.attacks[replay.trial], strict=True
                )
            ]
            for replay in self.outline.replays
        }
        self.probes: dict[str, dict[Hashable, list[ProbeUnit]]] = {
            name: {probe.label: list(self._probe_units(probe)) for probe in probes}
            for name, probes in self.outline.probes.items()
        }

    def _attack_units(self, trial: Trial) -> Iterator[AttackUnit]:
        suite, targets = self.lineup.suite, self.outline.targets.get(trial.threat)
        for clean in self.clean[trial.model]:
            start = clean.chunk.start
            yield AttackUnit(
                bench=self.bench,
                model=clean.model,
                keeps_images=start < self.kept_images,
                clean=clean,
                attack=suite.attacks[trial.attack],
                code=self._code[trial.attack],
                norm=suite.threats[trial.threat].norm,
                eps=math.inf if trial.eps is None else trial.eps,
                targets=None if targets is None else targets[start:][: len(clean.chunk)],
            )

    def _probe_units(self, probe: Probe) -> Iterator[ProbeUnit]:
        function = self.bench.hold("code", probe.function, lambda: contents_of(probe.function))
        chunks, arguments = self.lineup.sample.chunks, dict(probe.arguments)
        code = contents_of(function, arguments, digest(named_files(arguments)))
        if code.unseen:
            self.lineup.notify(not_cached("", probe.function.__name__, code.unseen))
        for place in {"sample": range(len(chunks)), "first": [0], "data": [0]}[probe.scope]:
            yield ProbeUnit(
                bench=self.bench,
                model=self.models[probe.model],
                probe=probe,
                code=code,
                chunk=None if probe.scope == "data" else chunks[place],
                source=self.attacks[probe.trial][place] if probe.trial else None,
            )

    def units(self) -> list[Unit]:
        """Each unit once, after those that it needs.

        Attacks go chunk by chunk, which reads each chunk once, keeps the budgets of one search
        together, and makes the first chunk a fair guide to the time left.
        """
        chunked = *self.clean.values(), *self.attacks.values(), *self.replays.values()
        units: list[Unit] = [
            unit for same_chunk in zip(*chunked, strict=True) for unit in same_chunk
        ]
        units += [
            unit for probes in self.probes.values() for each in probes.values() for unit in each
        ]
        distinct: dict[str, Unit] = {}
        for unit in units:
            distinct.setdefault(unit.key, unit).keeps_images |= unit.keeps_images
        return list(distinct.values())
