"""The summary and the per-image table, from what the units stored."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from harness.attacks import attack_traits
from harness.execution import Ledger
from harness.plan import Plan
from harness.results import WORST_CASE, Trial
from harness.scoring import figures, psnr, score_attack, worst_of
from harness.store import Arrays
from harness.units import Unit

NAMES = ("model", "threat", "attack")
COSTS = ("forward", "backward", "seconds")
SUMMARY_COLUMNS = (
    *(*NAMES, "eps", "status", "samples", "clean_accuracy", "robust_accuracy", "ci_low", "ci_high"),
    *("success_rate", "success_rate_8bit", "median_distance", "mean_psnr", *COSTS),
    *("norm", "targeted", "strong", "upper_bound", "reason"),
)
SAMPLE_TYPES = {
    **{"eps": float, "index": int, "label": int, "target": int, "clean_prediction": int},
    **{"prediction": int, "clean_correct": float, "robust": float, "success": bool},
    **{"distance": float, "l2": float, "psnr": float, "survives_8bit": bool, "trial": int},
}


@dataclass
class Row:
    """A row of the summary, with the scores of its images if it has any."""

    attack: str
    status: str
    reason: str = ""
    scores: Arrays | None = None
    cost: dict[str, float] = field(default_factory=dict)
    strong: bool = False


def joined(units: Sequence[Unit], ledger: Ledger) -> Arrays:
    """The units' arrays, end to end."""
    parts = [ledger.records[unit.key].arrays for unit in units]
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([np.atleast_1d(p[name]) for p in parts]) for name in parts[0]}


def tabulate(plan: Plan, ledger: Ledger) -> dict[str, pd.DataFrame]:
    suite, sample = plan.lineup.suite, plan.lineup.sample
    summary, samples = [], []
    for model, units in plan.clean.items():
        clean = None if ledger.failure_among(units) else joined(units, ledger)
        if clean is not None:
            clean = clean | {"holds": clean["holds"].astype(np.float64)}
        for threat_name, threat in suite.threats.items():
            for eps, row in _rows(plan, ledger, model, threat_name, clean):
                names = {"model": model, "threat": threat_name, "attack": row.attack, "eps": eps}
                line: dict[str, Any] = names | {
                    "status": row.status,
                    "samples": len(sample),
                    "clean_accuracy": np.nan if clean is None else clean["holds"].mean(),
                    "norm": threat.norm,
                    "targeted": threat.targeted,
                    "strong": row.strong,
                    "reason": row.reason,
                }
                summary.append(line)
                if clean is None or row.scores is None:
                    continue
                if row.status == "failed":
                    line["upper_bound"] = row.scores["robust"].mean()
                    continue
                scores = row.scores | {"psnr": psnr(row.scores["l2"], math.prod(sample.test.shape))}
                line |= figures(clean, scores) | row.cost
                images = {
                    "index": sample.test.rows[sample.indices],
                    "label": sample.labels,
                    "target": plan.outline.targets.get(threat_name, -1),
                    "clean_prediction": clean["prediction"],
                    "clean_correct": clean["holds"],
                }
                samples.append(names | images | scores)
    types = {"forward": "Int64", "backward": "Int64"}
    return {
        "summary": pd.DataFrame(summary, columns=SUMMARY_COLUMNS).astype(types),
        "samples": _samples_table(samples, len(sample)),
    }


def _rows(
    plan: Plan, ledger: Ledger, model: str, threat: str, clean: Arrays | None
) -> Iterator[tuple[float, Row]]:
    suite = plan.lineup.suite
    carried: list[Arrays] = []  # An image broken at one eps is broken at every larger one.
    for eps in suite.threats[threat].eps:
        rows = [
            _attack_row(plan, ledger, Trial(model, threat, attack, eps), clean)
            for attack in suite.attacks
        ]
        yield from ((eps, row) for row in rows)
        ran = [row for row in rows if row.status == "ok"]
        if candidates := [row.scores for row in ran if row.scores] + carried:
            carried = [worst_of(candidates)]
        worst = Row(WORST_CASE, "ok", "", carried[0] if carried else None)
        worst.cost = {name: sum(row.cost[name] for row in ran) for name in COSTS}
        worst.strong = any(row.strong for row in ran)
        if failed := [row.attack for row in rows if row.status == "failed"]:
            worst.status, worst.reason = "failed", f"{', '.join(failed)} failed"
        elif not ran:
            worst.status, worst.reason = "skipped", "no attack applies"
        yield eps, worst


def _attack_row(plan: Plan, ledger: Ledger, asked: Trial, clean: Arrays | None) -> Row:
    if reason := plan.outline.skipped.get(asked[:3]):
        return Row(asked.attack, "skipped", reason)
    trial = asked if asked in plan.attacks else asked._replace(eps=None)
    units = plan.attacks[trial]
    if failure := ledger.failure_among(units):
        return Row(asked.attack, "failed", failure)
    assert clean is not None and asked.eps is not None
    targeted = asked.threat in plan.outline.targets
    scores = score_attack(clean, joined(units, ledger), asked.eps, targeted=targeted)
    scores["trial"] = np.full(len(clean["holds"]), plan.outline.trials.index(trial))
    cost = {name: sum(ledger.records[unit.key].facts[name] for unit in units) for name in COSTS}
    return Row(asked.attack, "ok", "", scores, cost, attack_traits(units[0].attack).strong)


def _samples_table(blocks: list[dict[str, Any]], count: int) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name in NAMES:
        values = pd.Series([block[name] for block in blocks], dtype=str)
        columns[name] = values.repeat(count).reset_index(drop=True)
    for name, kind in SAMPLE_TYPES.items():
        parts = [np.broadcast_to(block[name], count) for block in blocks]
        columns[name] = np.concatenate([np.empty(0, kind), *parts]).astype(kind)
    table = pd.DataFrame(columns)
    table["target"] = table["target"].astype("Int64").mask(table["target"] < 0)
    return table
