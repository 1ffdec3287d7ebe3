"""The figures of a suite's metrics at each place of its leaderboards."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from harness.records.errors import InputError
from harness.suite.metrics import (
    RECIPES,
    Metric,
    MetricGate,
    figure_in,
    in_words,
    picked,
    require_columns,
    rows_of,
)

METRICS = "_metrics"
COLUMNS = ("metric", "threat", "model", "eps", "value", "text", "reason", "format", "of_recipe")
DOUBTED = " doubted"
Tables = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class BoardMetric:
    """A column beside one threat's leaderboard. `notes` say why figures are missing."""

    name: str
    # By model and budget, which is None if the figure does not follow the budget.
    texts: Mapping[tuple[str, float | None], str]
    notes: list[str]

    @property
    def follows_budget(self) -> bool:
        return any(eps is not None for _, eps in self.texts)

    def text(self, model: str, eps: float | None = None) -> str:
        return self.texts.get((model, None)) or self.texts[model, eps]


def board_metrics(tables: Tables, threat: str) -> Iterator[BoardMetric]:
    if (table := tables.get(METRICS)) is None:
        return
    for name, rows in table[table["threat"] == threat].groupby("metric", sort=False):
        budgets = [None if math.isnan(eps) else eps for eps in rows["eps"]]
        texts = dict(zip(zip(rows["model"], budgets, strict=True), rows["text"], strict=True))
        missing = rows[rows["reason"] != ""].drop_duplicates("model")
        notes = [
            f"No figure of {name} for {', '.join(own['model'])}: {reason}"
            for reason, own in missing.groupby("reason", sort=False)
        ]
        yield BoardMetric(str(name), texts, notes)


def averaged_metrics(table: pd.DataFrame, recipes: Mapping[str, str]) -> pd.DataFrame:
    """With one row for the seeds of each recipe."""
    place, rows = ["metric", "threat", "model", "eps"], []
    for _, seeds in table.replace({"model": recipes}).groupby(place, sort=False, dropna=False):
        row = seeds.sort_values("reason").iloc[-1].to_dict()
        if len(seeds) > 1 and not (row["reason"] or row.get("of_recipe")):
            mean, sd = (format(each, row["format"]) for each in seeds["value"].agg(["mean", "std"]))
            sd = sd.lstrip("+ ").removesuffix("%")  # In points, like every other spread.
            row["text"] = f"{mean} ± {sd}" + DOUBTED * any(seeds["text"].str.endswith(DOUBTED))
        rows.append(row)
    return pd.DataFrame(rows)


def metrics_tables(
    metrics: Mapping[str, Metric],
    gates: list[MetricGate],
    tables: Tables,
    recipes: Mapping[str, str],
) -> Tables:
    """A column that is gated for one model is shown for all. `recipes` has that of each seed."""
    shown = {
        name + _aside({key: at for key, at in each.cells.items() if key == "eps"}): each
        for name, each in metrics.items()
    }
    for each in (gate.gated(metrics) for gate in gates if "model" in gate.cells and gate.table):
        name = f"{each.table} {each.column}{_aside(dict(sorted(each.cells.items())))}"
        shown.setdefault(name, each)
    rows = [
        (name, *row, each.format, each.table == RECIPES)
        for name, each in shown.items()
        for row in _figures(each, tables, recipes)
    ]
    return {METRICS: pd.DataFrame(rows, columns=COLUMNS)} if rows else {}


def _aside(cells: Mapping[str, Any]) -> str:
    """For a heading. The board that it stands on names the threat."""
    said = {key: value for key, value in cells.items() if key != "threat" and value is not None}
    return f" ({in_words(said)})" if said else ""


def _figures(
    metric: Metric, tables: Tables, recipes: Mapping[str, str]
) -> Iterator[tuple[Any, ...]]:
    """A table's `threat` and `eps` follow the board's, unless the metric sets them."""
    summary, cells = tables["summary"], metric.cells
    try:
        require_columns(metric, ["model"], tables)
        rows, fault = rows_of(metric, tables, cells), ""
    except InputError as error:
        rows, fault = pd.DataFrame(), str(error)
    threats = list(summary["threat"].unique())
    about = set(rows["threat"].dropna() if "threat" in rows else [cells.get("threat")])
    named = [threat for threat in threats if threat in about]
    for threat in named or threats:
        own = rows[rows["threat"] == threat] if named and not fault else rows
        follows = named and "eps" in own and "eps" not in cells and own["eps"].notna().any()
        budgets = summary.loc[summary["threat"] == threat, "eps"].unique().tolist()
        for model in summary["model"].unique():
            name = recipes.get(model) if metric.table == RECIPES else model
            why = fault or "it has no seeds" * (name is None)
            for eps in budgets if follows else [math.nan]:
                place = {"model": name} | ({"eps": eps} if follows else {})
                figure = (math.nan, "–", why) if why else _figure(metric, own, place)
                yield threat, model, eps, *figure


def _figure(metric: Metric, rows: pd.DataFrame, place: Mapping[str, Any]) -> tuple[float, str, str]:
    try:
        value, doubted = figure_in(picked(rows, place), metric.column)
    except InputError as error:
        return math.nan, "–", str(error)
    return value, format(value, metric.format) + DOUBTED * doubted, ""
