"""Turns the outline's trials and probes into units."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cache

from harness.planning.experiment import Experiment
from harness.planning.keyed_models import KeyedModel
from harness.planning.outline import Outline
from harness.planning.probes import Probe, Replay
from harness.planning.units import AttackUnit, CleanUnit, ProbeUnit, ReplayUnit, RunContext, Unit
from harness.records.findings import Finding
from harness.records.schemas import Trial
from harness.storage.contents import contents_of
from harness.storage.fingerprint import digest, named_files
from harness.threats.threat import Threat

KEPT_IMAGE_BYTES = 200 * 2**20
GALLERY_IMAGES = 32


@dataclass(frozen=True)
class Plan:
    """Every unit of a run, filed under what it answers. Each list goes chunk by chunk."""

    experiment: Experiment
    models: Mapping[str, KeyedModel]
    context: RunContext
    outline: Outline
    kept_images: int
    clean: Mapping[str, list[CleanUnit]]
    attacks: Mapping[Trial, list[AttackUnit]]
    replays: Mapping[Replay, list[ReplayUnit]]
    probes: Mapping[str, Mapping[Hashable, list[ProbeUnit]]]

    def units(self) -> list[Unit]:
        """Each unit once, after those that it needs.

        Attacks go chunk by chunk, which reads each chunk once, keeps the budgets of one search
        together, and makes the first chunk a fair guide to the time left. A checkpoint's units
        stay together, so that it is loaded once, and once more for what other models made.
        """
        chunked = *self.clean.values(), *self.attacks.values(), *self.replays.values()
        units: list[Unit] = [unit for chunk in zip(*chunked, strict=True) for unit in chunk]
        units += [unit for each in self._probe_lists() for unit in each]
        turns = {None: 0} | {
            m.checkpoint: n for n, m in enumerate(self.models.values(), 1) if m.checkpoint
        }

        def turn(unit: Unit) -> tuple[bool, int]:
            own = unit.model.checkpoint
            return any(need.model.checkpoint != own for need in unit.needs), turns[own]

        distinct: dict[str, Unit] = {}
        for unit in sorted(units, key=turn):
            if unit.key not in distinct or unit.keeps_images > distinct[unit.key].keeps_images:
                distinct[unit.key] = unit
        return list(distinct.values())

    def notices(self) -> list[Finding]:
        """What the user should know before the work starts."""
        unseen = [(name, "", model.contents) for name, model in self.models.items()]
        unseen += [("", trial.attack, units[0].code) for trial, units in self.attacks.items()]
        unseen += [
            ("", units[0].probe.function.__name__, units[0].code) for units in self._probe_lists()
        ]
        found = [
            not_cached(model, attack, each.unseen) for model, attack, each in unseen if each.unseen
        ]
        return list(dict.fromkeys([*self.experiment.notices(), *found]))

    def _probe_lists(self) -> list[list[ProbeUnit]]:
        return [units for analysis in self.probes.values() for units in analysis.values()]


def not_cached(model: str, attack: str, reason: str) -> Finding:
    message = (
        f"Results of '{attack or model}' are not reused from the cache, since {reason}. "
        "Every run computes them again."
    )
    return Finding(model, attack, "not-cached", "note", message)


def make_plan(
    experiment: Experiment, models: Mapping[str, KeyedModel], work: Outline, context: RunContext
) -> Plan:
    suite, chunks = experiment.suite, experiment.sample.chunks
    image_bytes = 4 * math.prod(experiment.data.shape) * (1 + len(work.trials))
    kept = min(len(experiment.sample), max(GALLERY_IMAGES, KEPT_IMAGE_BYTES // image_bytes))
    clean = {
        name: [CleanUnit(context=context, model=model, chunk=chunk) for chunk in chunks]
        for name, model in models.items()
    }
    read_later = {replay.trial for replay in work.replays} | {
        probe.trial for probes in work.probes.values() for probe in probes if probe.scope != "first"
    }
    threats = {name: threat.without_budgets() for name, threat in suite.threats.items()}
    searchers = {**suite.attacks, **suite.certificates}

    @cache
    def threat_for(searcher: str, threat: str) -> Threat:
        """A proof holds under any access, so threats that differ only in that share it."""
        is_proof = searcher in suite.certificates
        return threats[threat].with_full_access() if is_proof else threats[threat]

    key_of = cache(lambda name, threat: contents_of(searchers[name], threat_for(name, threat)))
    code_of = cache(contents_of)

    def attack_unit(trial: Trial, clean: CleanUnit) -> AttackUnit:
        targets, start = work.targets.get(trial.threat), clean.chunk.start
        return AttackUnit(
            context=context,
            model=clean.model,
            code=key_of(trial.attack, trial.threat),
            keeps_images=start < kept or trial in read_later,
            clean=clean,
            attack=searchers[trial.attack],
            proves=trial.attack in suite.certificates,
            threat=threat_for(trial.attack, trial.threat),
            eps=math.inf if trial.eps is None else trial.eps,
            targets=None if targets is None else targets[start:][: len(clean.chunk)],
        )

    def replay_units(replay: Replay) -> list[ReplayUnit]:
        pairs = zip(clean[replay.model], attacks[replay.trial], strict=True)
        return [
            ReplayUnit(context=context, model=own.model, clean=own, source=source)
            for own, source in pairs
        ]

    def probe_units(probe: Probe) -> list[ProbeUnit]:
        arguments = dict(probe.arguments)
        code = contents_of(code_of(probe.function), arguments, digest(named_files(arguments)))
        return [
            ProbeUnit(
                context=context,
                model=models[probe.model],
                code=code,
                probe=probe,
                chunk=None if probe.scope == "data" else chunks[place],
                source=attacks[probe.trial][place] if probe.trial else None,
            )
            for place in range(len(chunks) if probe.scope == "sample" else 1)
        ]

    attacks = {
        trial: [attack_unit(trial, each) for each in clean[trial.model]] for trial in work.trials
    }
    replays = {replay: replay_units(replay) for replay in work.replays}
    probes = {
        name: {probe.label: probe_units(probe) for probe in wanted}
        for name, wanted in work.probes.items()
    }
    return Plan(experiment, models, context, work, kept, clean, attacks, replays, probes)
