"""The summary and the per-image table, from what the units stored."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from harness.attacks.judge import PICKING_DRAWS
from harness.attacks.traits import attack_traits
from harness.execution.ledger import Ledger
from harness.output.results import WORST_CASE, Trial
from harness.planning.plan import Plan
from harness.planning.units import Unit
from harness.storage.store import Arrays
from harness.tables.scoring import figures, psnr, score_attack, worst_of

NAMES = ("model", "threat", "attack")
COSTS = ("forward", "backward", "seconds")
FIGURES = (
    *("status", "samples", "clean_accuracy", "robust_accuracy", "ci_low", "ci_high"),
    *("success_rate", "success_rate_8bit", "median_distance", "mean_psnr"),
)
SUMMARY_COLUMNS = (
    *(*NAMES, "eps", *FIGURES, *COSTS),
    *("norm", "targeted", "strong", "upper_bound", "reason"),
)
SAMPLE_TYPES = {
    **{"eps": float, "index": int, "label": int, "target": int, "clean_prediction": int},
    **{"prediction": int, "clean_correct": float, "robust": float, "success": bool},
    **{"distance": float, "l2": float, "psnr": float, "survives_8bit": bool, "trial": int},
}


@dataclass
class Row:
    """A row of figures, with the scores of its images if it has any."""

    attack: str
    status: str
    reason: str = ""
    scores: Arrays | None = None
    cost: dict[str, float] = field(default_factory=dict)
    strong: bool = False
    # The model that a replayed row's images were made for.
    source: str | None = None


def joined(units: Sequence[Unit], ledger: Ledger) -> Arrays:
    """The units' arrays, end to end."""
    parts = [ledger.records[unit.key].arrays for unit in units]
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([np.atleast_1d(p[name]) for p in parts]) for name in parts[0]}


def tabulate(plan: Plan, ledger: Ledger) -> dict[str, pd.DataFrame]:
    sheets = [_Sheet(plan, ledger, m, t) for m in plan.models for t in plan.lineup.suite.threats]
    summary, replays, samples = [], [], []
    for sheet in sheets:
        for eps, row in sheet.rows():
            names = {"model": sheet.model, "threat": sheet.threat, "attack": row.attack, "eps": eps}
            if row.source is not None:
                replays.append(names | sheet.line(row) | {"source": row.source})
                continue
            summary.append(names | sheet.line(row))
            if row.status == "ok":
                samples.append(names | sheet.images() | (row.scores or {}))
    counts = {"forward": "Int64", "backward": "Int64"}
    return {
        "summary": pd.DataFrame(summary, columns=SUMMARY_COLUMNS).astype(counts),
        "samples": _samples_table(samples, len(plan.lineup.sample)),
        "_replays": pd.DataFrame(replays, columns=("source", *NAMES, "eps", *FIGURES)),
    }


class _Sheet:
    """The rows of one model under one threat."""

    def __init__(self, plan: Plan, ledger: Ledger, model: str, threat: str) -> None:
        self._plan, self._ledger, self.model, self.threat = plan, ledger, model, threat
        self._limits = plan.lineup.suite.threats[threat]
        self._places = {trial: place for place, trial in enumerate(plan.outline.trials)}
        self._draws = PICKING_DRAWS if plan.models[model].classifier.random else None
        self._clean: Arrays = {}
        if not ledger.failure_among(plan.clean[model]):
            self._clean = joined(plan.clean[model], ledger)

    def rows(self) -> Iterator[tuple[float, Row]]:
        carried: list[Arrays] = []  # An image broken at one eps is broken at every larger one.
        for eps in self._limits.eps:
            own = [self._attack_row(attack, eps) for attack in self._plan.lineup.suite.attacks]
            rows = own + list(self._replay_rows(eps))
            yield from ((eps, row) for row in rows)
            if candidates := [row.scores for row in rows if row.scores] + carried:
                carried = [worst_of(candidates, self._draws)]
            ran = [row for row in own if row.status == "ok"]
            worst = Row(WORST_CASE, "ok", "", carried[0] if carried else None)
            worst.cost = {name: sum(row.cost[name] for row in ran) for name in COSTS}
            worst.strong = any(row.strong for row in ran)
            if failed := [row.attack for row in rows if row.status == "failed"]:
                worst.status, worst.reason = "failed", f"{', '.join(dict.fromkeys(failed))} failed"
            elif not ran:  # Images made for other models are no attack on this one.
                worst.status, worst.reason = "skipped", "no attack applies"
            yield eps, worst

    def _attack_row(self, attack: str, eps: float) -> Row:
        plan = self._plan
        if reason := plan.outline.skipped.get((self.model, self.threat, attack)):
            return Row(attack, "skipped", reason)
        traits = attack_traits(plan.lineup.suite.attacks[attack])
        trial = Trial(self.model, self.threat, attack, None if traits.kind == "minimal" else eps)
        row = self._scored(trial, plan.attacks[trial], eps)
        if row.status == "ok":
            facts = [self._ledger.records[unit.key].facts for unit in plan.attacks[trial]]
            row.cost = {name: sum(each[name] for each in facts) for name in COSTS}
            row.strong = traits.strong and all(map(_had_full_access, facts))
        return row

    def _replay_rows(self, eps: float) -> Iterator[Row]:
        for (trial, model), units in self._plan.replays.items():
            wanted = (model, trial.threat) == (self.model, self.threat) and trial.eps in (eps, None)
            # An attack that failed on one model takes no figure from the others.
            if wanted and not self._ledger.failure_among(self._plan.attacks[trial]):
                row = self._scored(trial, units, eps)
                row.source = trial.model
                yield row

    def _scored(self, trial: Trial, units: Sequence[Unit], eps: float) -> Row:
        if failure := self._ledger.failure_among(units):
            return Row(trial.attack, "failed", failure)
        judged = joined(units, self._ledger)
        scores = score_attack(self._clean, judged, eps, targeted=self._limits.targeted)
        scores["trial"] = np.full(len(scores["l2"]), self._places[trial])
        scores["psnr"] = psnr(scores["l2"], math.prod(self._plan.lineup.data.shape))
        return Row(trial.attack, "ok", scores=scores)

    def line(self, row: Row) -> dict[str, Any]:
        line = {
            "status": row.status,
            "samples": len(self._plan.lineup.sample),
            "clean_accuracy": self._clean["holds"].mean() if self._clean else np.nan,
            "norm": self._limits.norm,
            "targeted": self._limits.targeted,
            "strong": row.strong,
            "reason": row.reason,
        }
        if row.scores and row.status == "failed":
            return line | {"upper_bound": row.scores["robust"].mean()}
        if row.scores and row.status == "ok":
            return line | figures(self._clean, row.scores) | row.cost
        return line

    def images(self) -> dict[str, Any]:
        sample = self._plan.lineup.sample
        return {
            "index": sample.test.rows[sample.indices],
            "label": sample.labels,
            "target": self._plan.outline.targets.get(self.threat, -1),
            "clean_prediction": self._clean["prediction"],
            "clean_correct": self._clean["holds"],
        }


def _had_full_access(facts: dict[str, Any]) -> bool:
    """Whether a search had gradients to follow, by its cost and its own word, or never ran."""
    return not facts["forward"] or (facts["backward"] > 0 and "hampered" not in facts["notes"])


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
