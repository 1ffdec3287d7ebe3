"""The summary and the per-image tables, from what the units stored."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from harness.execution.ledger import Ledger
from harness.planning.plan import Plan
from harness.records.outcomes import Arrays
from harness.records.schemas import (
    CERTIFICATE_COLUMNS,
    FIGURES,
    NAMES,
    OPTIONAL_SAMPLE_TYPES,
    SAMPLE_TYPES,
    SUMMARY_COLUMNS,
)
from harness.tables.proofs import Floor
from harness.tables.rows import Cell, Row, Sheet
from harness.tables.scoring import figures
from harness.threats.transformation import Transformation

Line = dict[str, Any]
COUNTS = dict.fromkeys(["forward", "backward"], "Int64")


def tabulate(plan: Plan, ledger: Ledger) -> dict[str, pd.DataFrame]:
    lines: dict[str, list[Line]] = defaultdict(list)
    for sheet in (Sheet(plan, ledger, model) for model in plan.models):
        for (threat, eps), cell in sheet.cells.items():
            place = {"model": sheet.model, "threat": threat, "eps": eps}
            for table, line in _lines(plan, sheet.clean, threat, cell):
                lines[table].append(place | line)
    tables = {
        "summary": pd.DataFrame(lines["summary"], columns=SUMMARY_COLUMNS).astype(COUNTS),
        "samples": _samples_table(lines["samples"], len(plan.experiment.sample)),
        "_replays": pd.DataFrame(lines["replays"], columns=("source", *NAMES, "eps", *FIGURES)),
    }
    if checks := lines["certificates"]:
        counts = COUNTS | {"broken": "Int64"}
        tables["certificates"] = pd.DataFrame(checks, columns=CERTIFICATE_COLUMNS).astype(counts)
    if parameters := list(_parameters(plan, ledger)):
        tables["parameters"] = pd.concat(parameters, ignore_index=True)
    return tables


def _lines(plan: Plan, clean: Arrays, name: str, cell: Cell) -> Iterator[tuple[str, Line]]:
    """Each with the name of its table."""
    threat, sample = plan.experiment.suite.threats[name], plan.experiment.sample

    def line(row: Row) -> Line:
        known = {
            "attack": row.attack,
            "status": row.status,
            "samples": len(sample),
            "clean_accuracy": clean["holds"].mean() if clean else np.nan,
            "clean_rejected": clean["rejected"].mean() if clean else np.nan,
            "norm": threat.norm,
            "targeted": threat.targeted,
            "strong": row.strong,
            "reason": row.reason,
        }
        if row.scores and row.status == "failed":
            return known | {"upper_bound": row.scores["robust"].mean()}
        if row.scores and row.status == "ok":
            return known | figures(clean, row.scores) | row.cost
        return known

    for row in (*cell.attacks, cell.worst):
        yield "summary", line(row) | _certified(cell.floor if row is cell.worst else None)
        if row.scores and row.status == "ok":
            images = {
                "attack": row.attack,
                "index": sample.test.rows[sample.indices],
                "label": sample.labels,
                "target": plan.outline.targets.get(name, -1),
                "clean_prediction": clean["prediction"],
                "clean_correct": clean["holds"],
                "certified": cell.floor.proved if cell.floor else np.nan,
            }
            yield "samples", images | row.scores
    yield from (("replays", line(row) | {"source": row.source}) for row in cell.replays)
    for check in cell.checks:
        yield "certificates", vars(check) | _certified(check.floor) | check.cost


def _certified(floor: Floor | None) -> Line:
    return {
        "certified_accuracy": floor.proved.mean() if floor else np.nan,
        "certified_alpha": floor.alpha if floor else np.nan,
    }


def _parameters(plan: Plan, ledger: Ledger) -> Iterator[pd.DataFrame]:
    """Of each transformation that broke an image."""
    sample = plan.experiment.sample
    for trial, units in plan.attacks.items():
        if isinstance(threat := units[0].threat, Transformation) and not ledger.failure_among(
            units
        ):
            judged = ledger.joined(units)
            found = pd.DataFrame(judged["parameters"], columns=list(threat.limits(0)))
            place = pd.DataFrame(trial._asdict() | {"index": sample.test.rows[sample.indices]})
            broken = (judged["picking"] < 0.5) & judged["parameters"].any(1)
            yield pd.concat([place, found.rename(columns={n: f"{n}_" for n in place})], axis=1)[
                broken
            ]


def _samples_table(blocks: list[Line], count: int) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name in NAMES:
        values = pd.Series([block[name] for block in blocks], dtype=str)
        columns[name] = values.repeat(count).reset_index(drop=True)
    for name, kind in (SAMPLE_TYPES | dict.fromkeys(OPTIONAL_SAMPLE_TYPES, float)).items():
        parts = [np.broadcast_to(block[name], count) for block in blocks]
        columns[name] = np.concatenate([np.empty(0, kind), *parts]).astype(kind)
    table = pd.DataFrame(columns).astype(OPTIONAL_SAMPLE_TYPES)
    table["target"] = table["target"].astype("Int64").mask(table["target"] < 0)
    return table
