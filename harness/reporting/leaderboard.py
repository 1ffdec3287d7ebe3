"""The headline figures in words, for the terminal and for reports alike."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd

from harness.records.findings import NO_STRONG_ATTACK
from harness.records.wording import ThreatTerms, measure_name, percent, with_spread
from harness.reporting.metrics import BoardMetric, board_metrics
from harness.reporting.redaction import FILLED_IN, SHOWN
from harness.reporting.results import Results
from harness.tables.trust import is_exact

NORM_SIGNS = {"linf": "L∞", "l2": "L2", "l1": "L1", "l0": "L0"}


@dataclass(frozen=True)
class Score:
    """`value` is NaN where there is no figure. After a failure, `upper_bound` is what is known.

    `low` and `high` are the sampling interval of `value`. `floor` is the share that is proved, or
    NaN, and `alpha` is above 0 if the proof is statistical. For a recipe these are means, and `sd`
    and `floor_sd` are the standard deviations between its `seeds`.
    """

    eps: float
    status: str
    value: float
    low: float
    high: float
    upper_bound: float
    strong: bool
    # The codes of the findings against it.
    doubts: str
    floor: float = math.nan
    alpha: float = math.nan
    exact: bool = False
    seeds: int = 0
    sd: float = math.nan
    floor_sd: float = math.nan

    @classmethod
    def of(cls, row: Any) -> Self:
        """From a worst-case row of the summary."""
        figures = attrgetter(
            *("eps", "status", "robust_accuracy", "ci_low", "ci_high", "upper_bound", "strong"),
            *("doubts", "certified_accuracy", "certified_alpha"),
        )
        score = replace(cls(*figures(row)), exact=is_exact(row))
        if getattr(row, "seeds", 0) > 0:
            return replace(score, seeds=int(row.seeds), sd=row.sd, floor_sd=row.certified_sd)
        return score

    @property
    def text(self) -> str:
        return with_spread(percent(self.value), self.sd) if self.status == "ok" else self.status

    @property
    def floor_text(self) -> str:
        return with_spread(percent(self.floor), self.floor_sd)

    @property
    def mark(self) -> str:
        return " doubted" * bool(self.doubts)

    @property
    def interval(self) -> str:
        if self.status == "ok":
            return f"{percent(self.low)}–{percent(self.high)}"
        return "" if math.isnan(self.upper_bound) else f"at most {percent(self.upper_bound)}"

    @property
    def proved(self) -> bool:
        return not math.isnan(self.floor)

    @property
    def statistical(self) -> bool:
        return self.alpha > 0

    @property
    def floor_mark(self) -> str:
        """For a table, whose `Board.statistical_note` says the rest."""
        return " exact" * self.exact + " statistical" * self.statistical

    @property
    def basis(self) -> str:
        """What the floor rests on."""
        if self.statistical:
            return f"smoothed classifier; statistical, alpha {self.alpha:.3g}"
        return "proved"

    @property
    def bounds(self) -> str:
        """`at least 94.6% (proved), at most 95.6% (attacked)`, or just `text` with no floor."""
        if not self.proved:
            return self.text
        if self.exact:
            return f"exactly {self.text} (proved and attacked)"
        floor = f"at least {self.floor_text} ({self.basis})"
        if self.floor > self.value:
            return f"{floor}, and {self.text} for its finite vote (attacked)"
        return f"{floor}, at most {self.text} (attacked)" if self.status == "ok" else floor


@dataclass(frozen=True)
class BoardRow:
    """`cautions` are the codes of the model's serious findings.

    Under a union, `members` are the scores under each of its threats.
    """

    model: str
    clean_accuracy: float
    scores: list[Score]
    cautions: list[str]
    clean_rejected: float
    members: list[Score]
    clean_sd: float = math.nan

    @property
    def clean(self) -> str:
        return with_spread(percent(self.clean_accuracy), self.clean_sd)

    @property
    def columns(self) -> list[Score]:
        """One for each of the board's `headings`."""
        return self.members + self.scores


@dataclass(frozen=True)
class Board:
    """One threat's worst case, with the best model first.

    `unproved` says why a certificate gave no floor, and `rejects` whether any model may reject.
    `metrics` are the suite's own columns.
    """

    terms: ThreatTerms
    targeted: bool
    eps: list[float]
    rows: list[BoardRow]
    unproved: list[str]
    rejects: bool
    metrics: list[BoardMetric] = field(default_factory=list)

    @property
    def threat(self) -> str:
        return self.terms.name

    @property
    def norm(self) -> str:
        return self.terms.norm

    @property
    def measure(self) -> str:
        return measure_name(self.targeted)

    @property
    def subject(self) -> str:
        return f"{self.threat} ({', '.join(filter(None, (self.norm, self.terms.conditions)))})"

    @property
    def title(self) -> str:
        if self.proved and not self.attacked:
            return f"{self.subject}: {self.measure}, proved only, since no attack was run"
        scope = "its threats and all attacks" if self.terms.members else "all attacks"
        return f"{self.subject}: {self.measure}, worst case over {scope}"

    @property
    def budgets(self) -> list[str]:
        return list(map(self.terms.budget, self.eps))

    @property
    def headings(self) -> list[str]:
        if members := [f"{each.name} {each.budget(eps)}" for each, eps in self.terms.members]:
            return [*members, "union"]
        return [f"{self.terms.eps_name} {budget}" for budget in self.budgets]

    @property
    def attacked(self) -> bool:
        return any(score.status != "skipped" for each in self.rows for score in each.columns)

    @property
    def proved(self) -> bool:
        return any(score.proved for each in self.rows for score in each.columns)

    @property
    def seeds_note(self) -> str:
        """What must be said wherever a figure has a ±. Empty if no row is a recipe."""
        counts = {row.model: row.scores[0].seeds for row in self.rows if row.scores[0].seeds}
        if not counts:
            return ""
        many = " to ".join(dict.fromkeys(str(pick(counts.values())) for pick in (min, max)))
        return (
            f"A recipe’s figure is the mean ± the standard deviation over its {many} "
            f"seed{'s' * (many != '1')}. An interval counts both seeds and images."
        )

    @property
    def statistical_note(self) -> str:
        """What must be said wherever a floor is marked as statistical. Empty if none is."""
        found = [(row.model, s.alpha) for row in self.rows for s in row.columns if s.statistical]
        if not found:
            return ""
        models, alphas = (dict.fromkeys(each) for each in zip(*found, strict=True))
        alpha = " to ".join(dict.fromkeys(f"{pick(alphas):.3g}" for pick in (min, max)))
        return (
            f"For {', '.join(models)} the floor is statistical: each image’s proof is wrong with a "
            f"chance of at most alpha {alpha}. It is the smoothed classifier’s, and may lie "
            "above the attacked figure of its finite vote."
        )


def threat_terms(results: Results) -> dict[str, ThreatTerms]:
    """How each threat of a run is worded."""
    record, terms = results.record, dict[str, ThreatTerms]()
    entries = (record["suite"] | record.get(FILLED_IN, {}))["threats"]
    shown = record.get(SHOWN, record["suite"])["threats"]
    for name, facts in sorted(record["threats"].items(), key=lambda each: bool(each[1]["of"])):
        entry = entries[name]
        norm = entry.get("use") or entry["norm"]
        terms[name] = ThreatTerms(
            name,
            NORM_SIGNS.get(norm, norm),
            entry.get("access", "gradients"),
            entry.get("queries"),
            dict(_numeric_options(shown[name])),
            facts.get("eps_name", "eps"),
            facts.get("units", {}),
            [(terms[member], eps) for member, eps in facts["of"].items()],
        )
    return terms


def _numeric_options(entry: Any) -> Iterator[tuple[str, float]]:
    """Those that are not 0. Others may be long or private, and the report has the whole suite."""
    for name, value in entry.items() if isinstance(entry, dict) else ():
        if type(value) in (int, float) and value and name not in ("eps", "queries"):
            yield name, value


def leaderboards(results: Results, most_budgets: int | None = 5) -> list[Board]:
    """A board per threat, untargeted ones first, at evenly spread budgets if there are many."""
    headline, terms = results.headline, threat_terms(results)
    scores = {(row.model, row.threat, row.eps): Score.of(row) for row in headline.itertuples()}
    rejects = bool(headline["clean_rejected"].any()) or any(
        isinstance(entry, dict) and entry.get("reject")
        for entry in results.record["suite"]["models"].values()
    )
    boards = []
    for threat, rows in headline.groupby("threat", sort=False):
        members = [(each.name, eps) for each, eps in terms[threat].members]
        searched = [name for name, _ in members] or [threat]
        serious = _serious_findings(results, searched)
        every = np.unique(rows["eps"])
        places = np.linspace(len(every) - 1, 0, most_budgets or len(every)).round().astype(int)
        budgets = np.unique(every[places]).tolist()
        ranked = [
            _row(
                row,
                [scores[row.model, threat, eps] for eps in budgets],
                [scores[row.model, name, eps] for name, eps in members],
                [each.code for each in serious if each.model in (row.model, "")],
            )
            for row in rows.drop_duplicates("model").itertuples()
        ]
        ranked.sort(key=_rank)
        unproved = list(_unproved(results.tables.get("certificates"), searched))
        targeted = bool(rows["targeted"].iloc[0])
        metrics = list(board_metrics(results.tables, str(threat)))
        boards.append(Board(terms[threat], targeted, budgets, ranked, unproved, rejects, metrics))
    return sorted(boards, key=attrgetter("targeted"))


def _serious_findings(results: Results, threats: Iterable[str]) -> list[Any]:
    families = {name: each["family"] for name, each in results.record["threats"].items()}
    reached = {None, *(families[name] for name in threats)}
    return [
        row
        for row in results.findings.itertuples()
        if row.severity == "serious" and families.get(row.threat) in reached
    ]


def _unproved(certificates: pd.DataFrame | None, threats: list[str]) -> Iterator[str]:
    if certificates is None:
        return
    rows = certificates[certificates["threat"].isin(threats)]
    is_ok, place = rows["status"] == "ok", [rows["model"], rows["threat"], rows["eps"]]
    # That a certificate does not apply is no news where another gives the floor.
    rows = rows[~is_ok & ~((rows["status"] == "skipped") & is_ok.groupby(place).transform("any"))]
    rows = rows.drop_duplicates(["model", "threat", "certificate", "status"])
    for (name, status, reason), own in rows.groupby(
        ["certificate", "status", "reason"], sort=False
    ):
        verb = status if status == "failed" else f"was {status}"
        yield f"{name} {verb} for {', '.join(own['model'].unique())}: {reason}"


def _row(row: Any, scores: list[Score], members: list[Score], cautions: list[str]) -> BoardRow:
    if any(
        score.status == "ok" and not (score.strong or score.exact) for score in members + scores
    ):
        cautions.append(NO_STRONG_ATTACK)
    codes = list(dict.fromkeys(cautions))
    sd = getattr(row, "clean_sd", math.nan)
    return BoardRow(row.model, row.clean_accuracy, scores, codes, row.clean_rejected, members, sd)


def _rank(row: BoardRow) -> tuple[float, ...]:
    """By the sum over the budgets, then of the floors, then by clean accuracy.

    Doubted and missing ones come last.
    """
    sums = [sum(getattr(score, name) for score in row.scores) for name in ("value", "floor")]
    order = [math.inf if math.isnan(each) else -each for each in (*sums, row.clean_accuracy)]
    return math.isinf(order[0]), any(score.doubts for score in row.scores), *order
