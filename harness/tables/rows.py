"""The rows of one model: each attack's, the worst case under each threat, and the unions'."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from harness.execution.ledger import Ledger
from harness.judging.judge import PICKING_DRAWS
from harness.planning.plan import Plan
from harness.planning.units import Unit
from harness.records.notes import SearchNotes
from harness.records.outcomes import Arrays
from harness.records.schemas import COSTS, WORST_CASE, Trial
from harness.search.traits import attack_traits
from harness.tables.proofs import CONTRADICTED, Check, Floor, checked, floor_under, shared_floor
from harness.tables.scoring import psnr, score_attack, worst_of
from harness.threats.threat import Threat
from harness.threats.union import Union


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


@dataclass(frozen=True)
class Cell:
    """All that is known of one model under one threat and budget."""

    attacks: list[Row]
    replays: list[Row]
    worst: Row
    checks: list[Check]
    floor: Floor | None = None


class Sheet:
    """The cells of one model, by threat and budget."""

    def __init__(self, plan: Plan, ledger: Ledger, model: str) -> None:
        self._plan, self._ledger, self.model = plan, ledger, model
        self._suite = plan.experiment.suite
        self._places = {trial: place for place, trial in enumerate(plan.outline.trials)}
        self._draws = PICKING_DRAWS if plan.models[model].profile.random else None
        self.clean: Arrays = {}
        if not ledger.failure_among(plan.clean[model]):
            self.clean = ledger.joined(plan.clean[model])
        self.cells: dict[tuple[str, float], Cell] = {}
        for name in self._suite.searched_threats:
            cells = dict(self._rising(name))
            for eps, cell in cells.items():
                # What is proved at one budget is proved at every smaller one.
                checks = [
                    each
                    for at, other in cells.items()
                    for each in other.checks
                    if at >= eps or each.status == CONTRADICTED
                ]
                self.cells[name, eps] = replace(cell, floor=floor_under(checks))
        for name, union in self._suite.unions.items():
            self.cells[name, union.eps[0]] = self._united(union)

    def _rising(self, threat: str) -> Iterator[tuple[float, Cell]]:
        carried: list[Arrays] = []  # An image broken at one eps is broken at every larger one.
        # An outsider has no other model to attack first.
        has_models = self._suite.threats[threat].access == "gradients"
        for eps in self._suite.threats[threat].eps:
            own = [self._row(threat, attack, eps) for attack in self._suite.attacks]
            proofs = [self._row(threat, name, eps) for name in self._suite.certificates]
            replays = list(self._replay_rows(threat, eps))
            counted = own + replays * has_models
            found = [row.scores for row in counted + proofs * has_models if row.scores]
            if found + carried:
                carried = [worst_of(found + carried, self._draws)]
            worst = _worst_case(own, counted, carried[0] if carried else None)
            checks = [self._checked(threat, eps, row, worst) for row in proofs]
            yield eps, Cell(own, replays, worst, checks)

    def _row(self, threat: str, name: str, eps: float) -> Row:
        """Of an attack, or of a certificate's counterexamples."""
        plan = self._plan
        if reason := plan.outline.skipped.get((self.model, threat, name)):
            return Row(name, "skipped", reason)
        if (trial := Trial(self.model, threat, name, eps)) not in plan.attacks:
            trial = trial._replace(eps=None)
        units = plan.attacks[trial]
        if (row := self._scored(trial, units, eps)).status != "ok":
            return row
        facts = [self._ledger.record_of(unit).facts for unit in units]
        cost = {name: sum(each[name] for each in facts) for name in COSTS}
        had_access = all(_had_full_access(each, units[0].threat) for each in facts)
        return replace(row, cost=cost, strong=attack_traits(units[0].attack).strong and had_access)

    def _replay_rows(self, threat: str, eps: float) -> Iterator[Row]:
        for (trial, model), units in self._plan.replays.items():
            wanted = (model, trial.threat) == (self.model, threat) and trial.eps in (eps, None)
            # An attack that failed on one model takes no figure from the others.
            if wanted and not self._ledger.failure_among(self._plan.attacks[trial]):
                yield replace(self._scored(trial, units, eps), source=trial.model)

    def _scored(self, trial: Trial, units: Sequence[Unit], eps: float) -> Row:
        if failure := self._ledger.failure_among(units):
            return Row(trial.attack, "failed", failure.reason)
        judged, targeted = self._ledger.joined(units), self._suite.threats[trial.threat].targeted
        scores = score_attack(self.clean, judged, eps, targeted=targeted)
        scores["trial"] = np.full(len(scores["l2"]), self._places[trial])
        scores["psnr"] = psnr(scores["l2"], math.prod(self._plan.experiment.data.shape))
        return Row(trial.attack, "ok", scores=scores)

    def _checked(self, threat: str, eps: float, row: Row, worst: Row) -> Check:
        if not row.scores:
            return Check(row.attack, row.status, row.reason)
        units = self._plan.attacks[Trial(self.model, threat, row.attack, eps)]
        notes = [self._ledger.record_of(unit).facts["notes"] for unit in units]
        if reasons := [each["skipped"] for each in notes if "skipped" in each]:
            return Check(row.attack, "skipped", reasons[0])
        claim = Floor(
            self._ledger.joined(units)["certified"], max(each.get("alpha", 0) for each in notes)
        )
        robust = np.minimum(row.scores["robust"], (worst.scores or row.scores)["robust"])
        if self._suite.threats[threat].targeted:
            robust = np.sqrt(robust)  # It is a product of two shares of draws, each with its luck.
        sample = self._plan.experiment.sample
        check = checked(row.attack, claim, robust, sample.test.rows[sample.indices])
        return replace(check, cost=row.cost, broken=int(row.scores["success"].sum()))

    def _united(self, union: Union) -> Cell:
        cells = {name: self.cells[name, eps] for name, eps in union.of.items()}
        rows = {name: cell.worst for name, cell in cells.items()}
        found = [
            _per_budget(row.scores, union.of[name]) for name, row in rows.items() if row.scores
        ]
        worst = Row(
            WORST_CASE,
            "ok",
            scores=worst_of(found, self._draws) if found else None,
            cost=_total(rows),
            strong=all(row.strong for row in rows.values()),
        )
        for status in ("skipped", "failed"):
            if names := [name for name, row in rows.items() if row.status == status]:
                worst = replace(worst, status=status, reason=f"no figure under {', '.join(names)}")
        return Cell([], [], worst, [], shared_floor([cell.floor for cell in cells.values()]))


def _per_budget(scores: Arrays, eps: float) -> Arrays:
    """Distances under several threats compare only as shares of their budgets."""
    distance = scores["distance"] / eps if eps else scores["distance"]
    return scores | {"distance": distance, "queries": np.full(len(distance), np.nan)}


def _total(rows: Mapping[str, Row]) -> dict[str, float]:
    return {name: sum(row.cost.get(name, 0) for row in rows.values()) for name in COSTS}


def _worst_case(own: list[Row], counted: list[Row], scores: Arrays | None) -> Row:
    ran = {row.attack: row for row in own if row.status == "ok"}
    worst = Row(WORST_CASE, "ok", "", scores, _total(ran), any(row.strong for row in ran.values()))
    if failed := dict.fromkeys(row.attack for row in counted if row.status == "failed"):
        return replace(worst, status="failed", reason=f"{', '.join(failed)} failed")
    # Images made for other models are no attack on this one.
    return worst if ran else replace(worst, status="skipped", reason="no attack applies")


def _had_full_access(facts: dict[str, Any], threat: Threat) -> bool:
    """Whether a search used what the threat allows, by its cost and its own word, or never ran."""
    lacked_gradients = threat.family == "gradients" and not facts["backward"]
    return not facts["forward"] or not (lacked_gradients or SearchNotes.of(facts["notes"]).hampered)
