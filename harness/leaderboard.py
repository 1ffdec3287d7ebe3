"""The headline figures in words, for the terminal and for reports alike."""

import math
from dataclasses import dataclass
from typing import Any

from harness.results import Results
from harness.wording import eps_text, percent

NORM_SIGNS = {"linf": "L∞", "l2": "L2", "l1": "L1", "l0": "L0"}


@dataclass(frozen=True)
class Score:
    """`value` is NaN where there is no figure."""

    eps: float
    value: float
    low: float
    high: float
    text: str
    interval: str


@dataclass(frozen=True)
class Standing:
    model: str
    clean: str
    scores: list[Score]
    cautions: list[str]


@dataclass(frozen=True)
class Board:
    """One threat's worst case, with the best model first."""

    threat: str
    targeted: bool
    title: str
    budgets: list[str]
    standings: list[Standing]


def leaderboards(results: Results, most_budgets: int = 5) -> list[Board]:
    """A board per threat, untargeted ones first, at evenly spread budgets if there are many."""
    serious = results.findings[results.findings["severity"] == "serious"]
    boards = []
    for threat, rows in results.headline.groupby("threat", sort=False):
        budgets = sorted(rows["eps"].unique())
        budgets = sorted(budgets[:: -math.ceil(len(budgets) / most_budgets)])
        standings = []
        for model, own in rows[rows["eps"].isin(budgets)].groupby("model", sort=False):
            cautions = list(serious.loc[serious["model"] == model, "code"].unique())
            if ((own["status"] == "ok") & ~own["strong"]).any():
                cautions.append("no-strong-attack")
            scores = [_score(row) for row in own.itertuples()]
            clean = percent(own["clean_accuracy"].iloc[0])
            standings.append(Standing(model, clean, scores, list(dict.fromkeys(cautions))))
        standings.sort(key=_rank)
        targeted, norm = rows["targeted"].iloc[0], NORM_SIGNS[rows["norm"].iloc[0]]
        measure = "resisted target" if targeted else "robust accuracy"
        title = f"{threat} ({norm}): {measure}, worst case over all attacks"
        boards.append(Board(threat, targeted, title, list(map(eps_text, budgets)), standings))
    return sorted(boards, key=lambda board: board.targeted)


def _rank(standing: Standing) -> tuple[bool, float]:
    total = sum(score.value for score in standing.scores)
    return math.isnan(total), -total


def _score(row: Any) -> Score:
    if row.status == "ok":
        text, interval = percent(row.robust_accuracy), f"{row.ci_low:.1%}–{row.ci_high:.1%}"
    else:
        bound = "" if math.isnan(row.upper_bound) else f"at most {percent(row.upper_bound)}"
        text, interval = row.status, bound
    return Score(row.eps, row.robust_accuracy, row.ci_low, row.ci_high, text, interval)
