"""The summary and the per-image table, from what the units stored."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from harness.execution.ledger import Ledger
from harness.judging.judge import PICKING_DRAWS
from harness.planning.plan import Plan
from harness.planning.units import Unit
from harness.records.notes import SearchNotes
from harness.records.outcomes import Arrays
from harness.records.schemas import (
    COSTS,
    FIGURES,
    NAMES,
    SAMPLE_TYPES,
    SUMMARY_COLUMNS,
    WORST_CASE,
    Trial,
)
from harness.search.traits import attack_traits
from harness.tables.scoring import figures, psnr, score_attack, worst_of


@dataclass(frozen=True)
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


def tabulate(plan: Plan, ledger: Ledger) -> dict[str, pd.DataFrame]:
    sheets = [
        _Sheet(plan, ledger, m, t) for m in plan.models for t in plan.experiment.suite.threats
    ]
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
        "samples": _samples_table(samples, len(plan.experiment.sample)),
        "_replays": pd.DataFrame(replays, columns=("source", *NAMES, "eps", *FIGURES)),
    }


class _Sheet:
    """The rows of one model under one threat."""

    def __init__(self, plan: Plan, ledger: Ledger, model: str, threat: str) -> None:
        self._plan, self._ledger, self.model, self.threat = plan, ledger, model, threat
        self._threat = plan.experiment.suite.threats[threat]
        self._places = {trial: place for place, trial in enumerate(plan.outline.trials)}
        self._draws = PICKING_DRAWS if plan.models[model].classifier.random else None
        self._clean: Arrays = {}
        if not ledger.failure_among(plan.clean[model]):
            self._clean = ledger.joined(plan.clean[model])

    def rows(self) -> Iterator[tuple[float, Row]]:
        carried: list[Arrays] = []  # An image broken at one eps is broken at every larger one.
        for eps in self._threat.eps:
            own = [self._attack_row(attack, eps) for attack in self._plan.experiment.suite.attacks]
            rows = own + list(self._replay_rows(eps))
            yield from ((eps, row) for row in rows)
            if candidates := [row.scores for row in rows if row.scores] + carried:
                carried = [worst_of(candidates, self._draws)]
            yield eps, _worst_case(own, rows, carried[0] if carried else None)

    def _attack_row(self, attack: str, eps: float) -> Row:
        plan = self._plan
        if reason := plan.outline.skipped.get((self.model, self.threat, attack)):
            return Row(attack, "skipped", reason)
        traits = attack_traits(plan.experiment.suite.attacks[attack])
        trial = Trial(self.model, self.threat, attack, None if traits.kind == "minimal" else eps)
        row = self._scored(trial, plan.attacks[trial], eps)
        if row.status != "ok":
            return row
        facts = [self._ledger.record_of(unit).facts for unit in plan.attacks[trial]]
        cost = {name: sum(each[name] for each in facts) for name in COSTS}
        return replace(row, cost=cost, strong=traits.strong and all(map(_had_full_access, facts)))

    def _replay_rows(self, eps: float) -> Iterator[Row]:
        for (trial, model), units in self._plan.replays.items():
            wanted = (model, trial.threat) == (self.model, self.threat) and trial.eps in (eps, None)
            # An attack that failed on one model takes no figure from the others.
            if wanted and not self._ledger.failure_among(self._plan.attacks[trial]):
                yield replace(self._scored(trial, units, eps), source=trial.model)

    def _scored(self, trial: Trial, units: Sequence[Unit], eps: float) -> Row:
        if failure := self._ledger.failure_among(units):
            return Row(trial.attack, "failed", failure.reason)
        judged = self._ledger.joined(units)
        scores = score_attack(self._clean, judged, eps, targeted=self._threat.targeted)
        scores["trial"] = np.full(len(scores["l2"]), self._places[trial])
        scores["psnr"] = psnr(scores["l2"], math.prod(self._plan.experiment.data.shape))
        return Row(trial.attack, "ok", scores=scores)

    def line(self, row: Row) -> dict[str, Any]:
        line = {
            "status": row.status,
            "samples": len(self._plan.experiment.sample),
            "clean_accuracy": self._clean["holds"].mean() if self._clean else np.nan,
            "norm": self._threat.norm,
            "targeted": self._threat.targeted,
            "strong": row.strong,
            "reason": row.reason,
        }
        if row.scores and row.status == "failed":
            return line | {"upper_bound": row.scores["robust"].mean()}
        if row.scores and row.status == "ok":
            return line | figures(self._clean, row.scores) | row.cost
        return line

    def images(self) -> dict[str, Any]:
        sample = self._plan.experiment.sample
        return {
            "index": sample.test.rows[sample.indices],
            "label": sample.labels,
            "target": self._plan.outline.targets.get(self.threat, -1),
            "clean_prediction": self._clean["prediction"],
            "clean_correct": self._clean["holds"],
        }


def _worst_case(own: list[Row], with_replays: list[Row], scores: Arrays | None) -> Row:
    ran = [row for row in own if row.status == "ok"]
    cost = {name: sum(row.cost[name] for row in ran) for name in COSTS}
    worst = Row(WORST_CASE, "ok", "", scores, cost, strong=any(row.strong for row in ran))
    if failed := dict.fromkeys(row.attack for row in with_replays if row.status == "failed"):
        return replace(worst, status="failed", reason=f"{', '.join(failed)} failed")
    # Images made for other models are no attack on this one.
    return worst if ran else replace(worst, status="skipped", reason="no attack applies")


def _had_full_access(facts: dict[str, Any]) -> bool:
    """Whether a search had gradients to follow, by its cost and its own word, or never ran."""
    return not facts["forward"] or (
        facts["backward"] > 0 and not SearchNotes.of(facts["notes"]).hampered
    )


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
