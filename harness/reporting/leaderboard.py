"""The headline figures in words, for the terminal and for reports alike."""

import itertools
import math
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from harness.records.findings import NO_STRONG_ATTACK
from harness.records.wording import eps_text, measure_name, percent
from harness.reporting.results import Results

NORM_SIGNS = {"linf": "L∞", "l2": "L2", "l1": "L1", "l0": "L0"}


@dataclass(frozen=True)
class Score:
    """`value` is NaN where there is no figure. After a failure, `upper_bound` is what is known."""

    eps: float
    status: str
    value: float
    low: float
    high: float
    upper_bound: float
    strong: bool
    # The codes of the findings against it.
    doubts: str

    @property
    def text(self) -> str:
        return percent(self.value) if self.status == "ok" else self.status

    @property
    def mark(self) -> str:
        return " doubted" * bool(self.doubts)

    @property
    def interval(self) -> str:
        if self.status == "ok":
            return f"{percent(self.low)}–{percent(self.high)}"
        return "" if math.isnan(self.upper_bound) else f"at most {percent(self.upper_bound)}"


@dataclass(frozen=True)
class BoardRow:
    """`cautions` are the codes of the model's serious findings."""

    model: str
    clean_accuracy: float
    scores: list[Score]
    cautions: list[str]

    @property
    def clean(self) -> str:
        return percent(self.clean_accuracy)


@dataclass(frozen=True)
class Board:
    """One threat's worst case, with the best model first."""

    threat: str
    norm: str
    targeted: bool
    eps: list[float]
    rows: list[BoardRow]

    @property
    def measure(self) -> str:
        return measure_name(self.targeted)

    @property
    def title(self) -> str:
        return f"{self.threat} ({self.norm}): {self.measure}, worst case over all attacks"

    @property
    def budgets(self) -> list[str]:
        return list(map(eps_text, self.eps))

    @property
    def attacked(self) -> bool:
        return any(score.status != "skipped" for each in self.rows for score in each.scores)


def leaderboards(results: Results, most_budgets: int | None = 5) -> list[Board]:
    """A board per threat, untargeted ones first, at evenly spread budgets if there are many."""
    families = {name: each["family"] for name, each in results.record["threats"].items()}
    boards = []
    for threat, rows in results.headline.groupby("threat", sort=False):
        serious = [
            row
            for row in results.findings.itertuples()
            if row.severity == "serious" and families.get(row.threat) in (None, families[threat])
        ]
        every = np.unique(rows["eps"])
        places = np.linspace(len(every) - 1, 0, most_budgets or len(every)).round().astype(int)
        budgets = np.unique(every[places]).tolist()
        shown = rows[rows["eps"].isin(budgets)].itertuples()
        ranked = [
            _row(list(own), [row.code for row in serious if row.model in (model, "")])
            for model, own in itertools.groupby(shown, attrgetter("model"))
        ]
        norm, targeted = rows["norm"].iloc[0], bool(rows["targeted"].iloc[0])
        boards.append(
            Board(threat, NORM_SIGNS.get(norm, norm), targeted, budgets, sorted(ranked, key=_rank))
        )
    return sorted(boards, key=attrgetter("targeted"))


def _row(rows: list[Any], cautions: list[str]) -> BoardRow:
    if any(row.status == "ok" and not row.strong for row in rows):
        cautions.append(NO_STRONG_ATTACK)
    figures = attrgetter("robust_accuracy", "ci_low", "ci_high", "upper_bound", "strong", "doubts")
    scores = [Score(row.eps, row.status, *figures(row)) for row in rows]
    return BoardRow(rows[0].model, rows[0].clean_accuracy, scores, list(dict.fromkeys(cautions)))


def _rank(row: BoardRow) -> tuple[float, ...]:
    """By the sum over the budgets, then by clean accuracy. Doubted and missing ones come last."""
    totals = sum(score.value for score in row.scores), row.clean_accuracy
    first, second = (math.inf if math.isnan(each) else -each for each in totals)
    return math.isinf(first), any(score.doubts for score in row.scores), first, second
