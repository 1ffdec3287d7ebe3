"""What run.json says of a run."""

import importlib.metadata
import platform
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from harness.data.resizing import ResizedImages
from harness.data.splits import Data
from harness.execution.ledger import Ledger
from harness.models.declarations import defense_traits
from harness.models.devices import hardware
from harness.planning.assemblies import root_of
from harness.planning.keyed_models import KeyedModel
from harness.planning.plan import Plan
from harness.records.schemas import FORMAT_VERSION, Trial
from harness.records.wording import eps_text
from harness.search.traits import attack_traits
from harness.storage.fingerprint import digest
from harness.suite.defaults import keys_at_default
from harness.suite.resolved import Suite


def run_record(plan: Plan, ledger: Ledger) -> dict[str, Any]:
    experiment, suite = plan.experiment, plan.experiment.suite
    trials = [_trial_record(trial, plan, ledger) for trial in plan.outline.trials]
    failures = [
        f"{name}, clean images: {failure.reason}"
        for name, units in plan.clean.items()
        if (failure := ledger.failure_among(units))
    ]
    # Models with the same weights share their units, so that one failure may be listed twice.
    first: dict[str, str] = {}
    for trial, each in zip(plan.outline.trials, trials, strict=True):
        budget = "" if each["eps"] is None else f" {eps_text(each['eps'])}"
        if each["failure"]:
            place = f"{each['model']}, {each['threat']}{budget}, {each['attack']}"
            twin = first.setdefault(plan.attacks[trial][0].key, place)
            aside = f" (the same work as for {twin})" * (twin != place)
            failures.append(f"{place}: {each['failure']}{aside}")
    for (trial, model), replays in plan.replays.items():
        failure = ledger.failure_among(replays)
        if failure and not ledger.failure_among([*plan.attacks[trial], *plan.clean[model]]):
            failures.append(f"{model}, images of {trial.attack} on {trial.model}: {failure.reason}")
    attack_device = next(iter(plan.context.on_workers.values()), plan.context.device_kind)
    return {
        "format_version": FORMAT_VERSION,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "suite": suite.as_run(),  # For the analyses. `to_store` replaces it.
        "at_default": keys_at_default(suite),
        "versions": _versions(plan),
        "hardware": hardware(experiment.device) | {"attack_device": attack_device},
        "units": dict(ledger.counts),
        "failures": failures,
        "data": {
            "samples": len(experiment.sample),
            "shape": list(experiment.data.shape),
            "resizing": str(experiment.data.resize) if _was_resized(experiment.data) else "",
            "class_names": experiment.class_names,
            "chunk_size": len(experiment.sample.chunks[0]),
            "kept_images": plan.kept_images,
            "fingerprint": digest(experiment.sample.chunks),
        },
        "models": {name: _model_record(model, plan, ledger) for name, model in plan.models.items()},
        "threats": {
            name: {
                "allows_any_image": [
                    eps
                    for eps in threat.eps
                    if eps >= threat.allows_any_image(experiment.data.shape)
                ],
                "family": threat.family,
                "eps_name": threat.eps_name,
                "units": dict(threat.units),
                "changes_at_eps_0": threat.allows_a_change(0),
                "scale_invariant": threat.scale_invariant,
                "of": suite.unions[name].of if name in suite.unions else {},
            }
            for name, threat in suite.threats.items()
        },
        "attacks": {
            name: {
                trait: getattr(attack_traits(attack), trait)
                for trait in ("kind", "gradient", "one_step", "strong")
            }
            for name, attack in suite.attacks.items()
        },
        "trials": trials,
    }


def _was_resized(data: Data) -> bool:
    return isinstance(data.test.images, ResizedImages) and data.test.images.resized_any


def _model_record(model: KeyedModel, plan: Plan, ledger: Ledger) -> dict[str, Any]:
    profile = model.profile
    units = [*plan.clean[model.name]]
    attacks = [unit for each in plan.attacks.values() if each[0].model is model for unit in each]
    records = [ledger.records.get(unit.key) for unit in (*units, *attacks)]
    return {
        "classes": profile.classes,
        "reject": model.reject,
        "random": profile.random,
        "one_at_a_time": profile.batch_dependent or profile.shares_draws,
        "batch_dependent": profile.batch_dependent,
        "differentiable": profile.differentiable,
        "nan_outputs": sum(int(each.arrays["nan"].sum()) for each in records if each),
        "defenses": [{"use": each.name, **asdict(defense_traits(each))} for each in model.defenses],
        "precision": model.precision,
        "batch_size": profile.batch_size,
        "fingerprint": model.fingerprint,
        "weights_digest": model.weights_digest,
        **_place(model.name, plan.experiment.suite),
    }


def _place(name: str, suite: Suite) -> dict[str, Any]:
    """Seeds with the same `network` share their weights, behind other defenses."""
    member = suite.models[name].layers.member
    if member.recipe:
        return {"recipe": member.recipe, "seed": member.seed, "network": root_of(suite, name)}
    return {"curve": member.curve, "checkpoint": member.checkpoint} if member.curve else {}


def _trial_record(trial: Trial, plan: Plan, ledger: Ledger) -> dict[str, Any]:
    units = plan.attacks[trial]
    failure = ledger.failure_among(units)
    notes = [] if failure else [ledger.records[unit.key].facts["notes"] for unit in units]
    return {
        **trial._asdict(),
        "failure": failure and failure.reason,
        "outside_budget": bool(failure and failure.outside_budget),
        "notes": notes,
    }


def _versions(plan: Plan) -> dict[str, str]:
    names = ["adversarial-harness", "torch", "torchvision", "numpy", "scikit-learn", "pandas"]
    suite = plan.experiment.suite
    for attack in (*suite.attacks.values(), *suite.certificates.values()):
        requirements = attack_traits(attack).requires.values()
        names += [requirement.partition(">")[0].partition("=")[0] for requirement in requirements]
    versions = {"python": platform.python_version()}
    for name in names:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
