"""Turns a suite into trials, and trials into units."""

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from harness.attacks.traits import Setting, attack_traits, reason_to_skip
from harness.models.classifier import Classifier
from harness.models.lineup import Contender, Lineup
from harness.output.results import Trial
from harness.planning.analyses import Analysis, Probe, Replay, Study
from harness.planning.units import AttackUnit, Bench, CleanUnit, ProbeUnit, ReplayUnit, Unit
from harness.storage.code_fingerprint import code_digest
from harness.storage.fingerprint import digest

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
                norm=suite.threats[trial.threat].norm,
                eps=math.inf if trial.eps is None else trial.eps,
                targets=None if targets is None else targets[start:][: len(clean.chunk)],
            )

    def _probe_units(self, probe: Probe) -> Iterator[ProbeUnit]:
        source = self.bench.hold("code", probe.function, lambda: code_digest(probe.function))
        chunks = self.lineup.sample.chunks
        code = digest(source, dict(probe.arguments))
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
