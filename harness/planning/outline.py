"""What will run and what is skipped. Making the outline checks the attacks and analyses."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray

from harness.components.configured import configure
from harness.components.options import Context
from harness.components.registry import Registry
from harness.models.classifier import Classifier
from harness.planning.experiment import Experiment
from harness.planning.probes import Probe, Probing, Replay, Study
from harness.records.schemas import Trial
from harness.search.traits import Setting, attack_traits, goal_of, reason_to_skip, require_usable
from harness.suite.resolved import Suite
from harness.threats.threat import Threat

MOST_ROWS = 100_000
MOST_IMAGE_ROWS = 50_000_000
NO_GRADIENT = "the model's output has no gradient to its input"
NEVER_SURE = "the model is random and may reject, so no clean image is sure to be accepted"

# A model, a threat and an attack.
Pairing = tuple[str, str, str]
Targets = Mapping[str, NDArray[np.int64]]


@dataclass(frozen=True)
class Outline:
    targets: Targets
    # Of the attacks, and then of the certificates.
    trials: list[Trial]
    skipped: Mapping[Pairing, str]
    probes: Mapping[str, list[Probe]]
    replays: list[Replay]


def outline(experiment: Experiment, models: Mapping[str, Classifier]) -> Outline:
    suite = experiment.suite
    targets = {
        name: experiment.sample.targets(threat.target, experiment.classes)
        for name, threat in suite.threats.items()
        if threat.target
    }
    if not _is_within_limits(suite, len(models), len(experiment.sample)):
        return Outline(targets, [], {}, {}, [])
    for name, threat in suite.threats.items():
        with suite.blame("threats", name):
            threat.check(experiment.data.shape)
    reasons: dict[Pairing, str | None] = {}
    for name in suite.attacks:
        with suite.blame("attacks", name):
            reasons |= _reasons_to_skip_attack(experiment, models, targets, name)
    trials = [trial for each, why in reasons.items() if not why for trial in _trials(suite, each)]
    order = {name: place for place, name in enumerate(models)}
    trials.sort(key=lambda trial: order[trial.model])
    _require_attacked_threats(suite, reasons)
    traits = {name: attack_traits(attack) for name, attack in suite.attacks.items()}
    threats, data = suite.searched_threats, experiment.data
    study = Study(models, threats, suite.attacks, trials, data, experiment.classes, traits)
    for name in suite.certificates:
        with suite.blame("certificates", name):
            reasons |= _reasons_to_skip(experiment, models, targets, name)
    unsure = [name for name, model in models.items() if model.rejects and model.random]
    reasons |= dict.fromkeys(product(unsure, threats, suite.certificates), NEVER_SURE)
    proofs = [
        Trial(*each, eps)
        for each, why in reasons.items()
        if each[2] in suite.certificates and not why
        for eps in threats[each[1]].eps
    ]
    probes, replays = {}, list[Replay]()
    for name, analysis in suite.analyses.items():
        with suite.blame("analyses", name):
            assert isinstance(analysis.options, Probing)
            probes[name] = list(analysis.options.probes(study))
            replays += analysis.options.replays(study)
    skipped = {pairing: why for pairing, why in reasons.items() if why}
    return Outline(targets, trials + proofs, skipped, probes, replays)


def _is_within_limits(suite: Suite, models: int, images: int) -> bool:
    budgets = sum(len(threat.eps) for threat in suite.threats.values())
    rows = models * budgets * (len(suite.attacks) + len(suite.certificates))
    for factors, count, limit in (
        ("models × budgets × attacks", rows, MOST_ROWS),
        ("models × budgets × attacks × images", rows * images, MOST_IMAGE_ROWS),
    ):
        if count > limit:
            suite.file.complain(("attacks",), f"{factors} is {count:,}, and the limit is {limit:,}")
            return False
    return True


def _reasons_to_skip(
    experiment: Experiment, models: Mapping[str, Classifier], targets: Targets, name: str
) -> dict[Pairing, str | None]:
    suite, reasons = experiment.suite, {}
    searcher = suite.attacks.get(name) or suite.certificates[name]
    for model_name, model in models.items():
        for threat_name, threat in suite.searched_threats.items():
            aims = torch.tensor(targets[threat_name]) if threat_name in targets else None
            setting = Setting(model, threat, experiment.data, aims, searcher.options)
            reasons[model_name, threat_name, name] = reason_to_skip(searcher, setting)
    return reasons


def _reasons_to_skip_attack(
    experiment: Experiment, models: Mapping[str, Classifier], targets: Targets, name: str
) -> dict[Pairing, str | None]:
    suite, attack = experiment.suite, experiment.suite.attacks[name]
    reasons, traits = _reasons_to_skip(experiment, models, targets, name), attack_traits(attack)
    # With a model or threat left out for its own problem, the attack may have been meant for that.
    declared = sum(block in ("models", "threats") for block, _ in suite.origins)
    if reasons and all(reasons.values()) and declared == len(models) + len(suite.threats):
        why = "; ".join(dict.fromkeys(map(str, reasons.values())))
        suite.file.complain(suite.origins["attacks", name], f"it applies nowhere: {why}")
    for pairing, reason in reasons.items():
        model, threat = models[pairing[0]], suite.threats[pairing[1]]
        if not reason and (needed := traits.lacks_access(threat)):
            reasons[pairing] = (
                f"{attack.name} needs {needed}, and the threat gives only {threat.access}"
            )
        elif not reason and traits.gradient and not model.differentiable:
            reasons[pairing] = NO_GRADIENT
    return reasons


def _trials(suite: Suite, pairing: Pairing) -> list[Trial]:
    _, threat, attack = pairing
    if attack_traits(suite.attacks[attack]).kind_under(suite.threats[threat]) == "minimal":
        return [Trial(*pairing, None)]
    return [Trial(*pairing, eps) for eps in suite.threats[threat].eps]


def _require_attacked_threats(suite: Suite, reasons: Mapping[Pairing, str | None]) -> None:
    """A suite that relies on the default attacks expects a figure under each of its threats."""
    used = {each.name for each in suite.attacks.values()}
    if not used <= set(suite.registry.defaults("attacks")):
        return
    for name, threat in suite.threats.items():
        own = [why for pairing, why in reasons.items() if pairing[1] == name]
        if own and all(own):
            able = _attacks_for(threat, suite.registry)
            remedy = "No installed attack does. A plugin's attack lists it in `norms`"
            if able:
                line = f"attacks: [{', '.join([*sorted(used), able[0]])}]"
                remedy = f"These do: {', '.join(able)}. Add one to the suite, such as:\n    {line}"
            message = f"nothing attacks this threat: {own[0]}. {remedy}"
            suite.file.complain(suite.origins["threats", name], message)


def _attacks_for(threat: Threat, registry: Registry) -> list[str]:
    """The installed attacks that work under it, those that search within a budget first."""
    able = {}
    for component in registry.components("attacks"):
        with suppress(ValueError):  # It is not installed, or has required options.
            attack = configure("attacks", component.name, Context(registry))
            require_usable(attack, registry)
            traits = attack_traits(attack)
            applies = traits.suits(threat) and goal_of(threat) in traits.goals
            if applies and not traits.lacks_access(threat):
                able[component.name] = not traits.strong, traits.kind == "minimal", traits.one_step
    return sorted(able, key=able.__getitem__)
