"""Gathers a finished plan into results: the tables, the analyses' tables and the run's record."""

import importlib.metadata
import logging
import platform
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.attacks.traits import attack_traits
from harness.data.resizing import ResizedImages
from harness.data.splits import Data
from harness.devices import hardware
from harness.errors import describe
from harness.execution.ledger import Ledger
from harness.models.declarations import defense_traits
from harness.models.lineup import Contender, not_cached
from harness.output.results import FORMAT_VERSION, Results, Trial
from harness.planning.analyses import Analysis
from harness.planning.plan import Plan
from harness.storage.fingerprint import digest
from harness.storage.reads import UNREPEATABLE
from harness.suite.defaults import keys_at_default
from harness.tables.findings import Finding, findings_table
from harness.tables.summary import joined, tabulate
from harness.tables.trust import with_trust
from harness.wording import eps_text

logger = logging.getLogger("harness")


def assemble(plan: Plan, ledger: Ledger, folder: Path) -> Results:
    def read_images(name: str) -> NDArray[np.float32]:
        kept = plan.kept_images
        if name == "clean":
            return plan.lineup.data.test.take(plan.lineup.sample.indices[:kept]).numpy()
        units = plan.attacks[plan.outline.trials[int(name.removeprefix("trial-"))]]
        keys = [unit.key for unit in units if unit.clean.chunk.start < kept]
        return np.concatenate([plan.bench.store.load_images(key) for key in keys])[:kept]

    def analysed(summary: pd.DataFrame) -> Results:
        results = Results(_record(plan, ledger), tables | {"summary": summary}, read_images, folder)
        for name in plan.probes:
            _analyse(name, plan, ledger, results)
        return results

    tables = tabulate(plan, ledger) | {"findings": findings_table(_notices(plan, ledger))}
    results = analysed(undoubted := with_trust(tables["summary"], tables["findings"]))
    findings = results.findings
    # Any analysis may raise a doubt, and any may build on trust, as comparisons do.
    if not (summary := with_trust(tables["summary"], findings)).equals(undoubted):
        results = analysed(summary)
        results.tables["findings"] = findings
    expect = plan.lineup.suite.expect
    results.record["missed"] = [miss for each in expect for miss in each.misses(results.summary)]
    return results


def _notices(plan: Plan, ledger: Ledger) -> list[Finding]:
    for trial, units in plan.attacks.items():
        for record in filter(None, (ledger.records.get(unit.key) for unit in units)):
            reason = record.facts["reads"].get(UNREPEATABLE)
            if reason and not plan.models[trial.model].contents.unseen:
                plan.lineup.notify(not_cached(trial.model, trial.attack, reason))
    return plan.lineup.notices


def _analyse(name: str, plan: Plan, ledger: Ledger, results: Results) -> None:
    analysis = plan.lineup.suite.analyses[name].options
    assert isinstance(analysis, Analysis)
    failures, measured = results.record["failures"], {}
    for label, units in plan.probes[name].items():
        if not (failure := ledger.failure_among(units)):
            measured[label] = joined(units, ledger)
        elif not ledger.failure_among([need for unit in units for need in unit.needs]):
            failures.append(f"{units[0].model.name}, analysis {name}: {failure}")
    try:
        tables = analysis.tables(results, measured)
    except Exception as error:  # The attacks' figures stand without it.
        logger.debug("The analysis %s failed", name, exc_info=True)
        failures.append(f"analysis {name}: {describe(error)}")
        return
    for title, table in tables.items():
        parts = [each for each in (results.tables.get(title), table) if each is not None]
        filled = [each for each in parts if len(each)]
        results.tables[title] = pd.concat(filled or [table], ignore_index=True)


def _record(plan: Plan, ledger: Ledger) -> dict[str, Any]:
    lineup, suite = plan.lineup, plan.lineup.suite
    trials = [_trial_record(trial, plan, ledger) for trial in plan.outline.trials]
    failures = [
        f"{name}, clean images: {failure}"
        for name, units in plan.clean.items()
        if (failure := ledger.failure_among(units))
    ]
    for each in trials:
        budget = "" if each["eps"] is None else f" {eps_text(each['eps'])}"
        if each["failure"]:
            place = f"{each['model']}, {each['threat']}{budget}, {each['attack']}"
            failures.append(f"{place}: {each['failure']}")
    for (trial, model), replays in plan.replays.items():
        failure = ledger.failure_among(replays)
        if failure and not ledger.failure_among([*plan.attacks[trial], *plan.clean[model]]):
            failures.append(f"{model}, images of {trial.attack} on {trial.model}: {failure}")
    attack_device = next(iter(plan.bench.on_workers.values()), plan.bench.device_kind)
    return {
        "format_version": FORMAT_VERSION,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "suite": suite.as_run(),  # For the analyses. `to_store` replaces it.
        "at_default": keys_at_default(suite),
        "versions": _versions(plan),
        "hardware": hardware(lineup.device) | {"attack_device": attack_device},
        "units": ledger.counts(),
        "failures": failures,
        "data": {
            "samples": len(lineup.sample),
            "shape": list(lineup.data.shape),
            "resizing": str(lineup.data.resize) if _was_resized(lineup.data) else "",
            "class_names": lineup.class_names,
            "chunk_size": len(lineup.sample.chunks[0]),
            "kept_images": plan.kept_images,
            "fingerprint": digest(lineup.sample.chunks),
        },
        "models": {name: _model_record(model, plan, ledger) for name, model in plan.models.items()},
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


def _model_record(model: Contender, plan: Plan, ledger: Ledger) -> dict[str, Any]:
    profile = model.classifier.profile
    units = [*plan.clean[model.name]]
    attacks = [unit for each in plan.attacks.values() for unit in each if unit.model is model]
    records = [ledger.records.get(unit.key) for unit in (*units, *attacks)]
    return {
        "classes": profile.classes,
        "random": profile.random,
        "one_at_a_time": profile.batch_dependent or profile.shares_draws,
        "batch_dependent": profile.batch_dependent,
        "differentiable": profile.differentiable,
        "nan_outputs": sum(int(each.arrays["nan"].sum()) for each in records if each),
        "defenses": [{"use": each.name, **asdict(defense_traits(each))} for each in model.defenses],
        "precision": model.precision,
        "batch_size": profile.batch_size,
        "fingerprint": model.fingerprint,
    }


def _trial_record(trial: Trial, plan: Plan, ledger: Ledger) -> dict[str, Any]:
    units = plan.attacks[trial]
    failure = ledger.failure_among(units)
    notes = [] if failure else [ledger.records[unit.key].facts["notes"] for unit in units]
    return {**trial._asdict(), "failure": failure, "notes": notes}


def _versions(plan: Plan) -> dict[str, str]:
    names = ["adversarial-harness", "torch", "torchvision", "numpy", "scikit-learn", "pandas"]
    for attack in plan.lineup.suite.attacks.values():
        requirements = attack_traits(attack).requires.values()
        names += [requirement.partition(">")[0].partition("=")[0] for requirement in requirements]
    versions = {"python": platform.python_version()}
    for name in names:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
