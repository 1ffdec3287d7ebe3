"""Makes a run's leaderboards from its tables."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from harness.records.findings import NO_STRONG_ATTACK
from harness.records.wording import ThreatTerms
from harness.reporting.boards import Board, BoardRow, Score, falling
from harness.reporting.curves import places_in_curves
from harness.reporting.metrics import board_metrics
from harness.reporting.redaction import FILLED_IN, SHOWN
from harness.reporting.results import Results

NORM_SIGNS = {"linf": "L∞", "l2": "L2", "l1": "L1", "l0": "L0"}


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
    boards, steps = [], dict(places_in_curves(results.record["models"]))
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
        ranked = sorted((replace(row, **steps.get(row.model, {})) for row in ranked), key=_rank)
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
    order = falling([*sums, row.clean_accuracy])
    return math.isinf(order[0]), any(score.doubts for score in row.scores), *order
