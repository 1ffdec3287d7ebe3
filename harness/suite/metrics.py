"""Columns of the analyses' tables, which a suite shows beside its leaderboards or gates."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from harness.components.options import Number, Options, parse_number
from harness.records.errors import InputError, unknown
from harness.records.schemas import NAMES, WORST_CASE
from harness.records.wording import eps_text

Cell = bool | int | float | str | None
Name = Annotated[str, Field(min_length=1)]
LISTED_VALUES = 4
# The table in which `model` means a recipe.
RECIPES = "recipes"


def _formats_numbers(spec: str) -> str:
    try:
        format(0.5, spec)
    except ValueError:
        raise ValueError(f"expected a format for numbers such as .1%, found {spec!r}") from None
    return spec


def _one_value(value: Any) -> Any:
    if not isinstance(value, Cell) or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"expected one value, or null for an empty cell, found {value!r:.80}")
    return value


class _Rows(Options):
    """The keys that pick rows. In `where`, None stands for an empty cell."""

    threat: str | None = None
    attack: str | None = None
    eps: Number | None = None
    where: dict[str, Annotated[Cell, BeforeValidator(_one_value)]] = Field(default_factory=dict)

    @field_validator("where")
    @classmethod
    def _reads_a_budget(cls, where: dict[str, Cell]) -> dict[str, Cell]:
        if isinstance(eps := where.get("eps"), str):
            return where | {"eps": float(parse_number(eps))}
        return where

    @model_validator(mode="after")
    def _says_each_once(self) -> Self:
        if twice := self.where.keys() & self._named.keys():
            raise ValueError(f"'{min(twice)}' is given twice: take it out of `where`")
        return self

    @property
    def _named(self) -> dict[str, Cell]:
        given = {key: getattr(self, key, None) for key in (*NAMES, "eps")}
        return {key: value for key, value in given.items() if value is not None}

    @property
    def cells(self) -> dict[str, Cell]:
        return self._named | self.where


class Metric(_Rows):
    """A column with a figure for each model."""

    table: Name
    column: Name
    format: Annotated[str, AfterValidator(_formats_numbers)] = ".4g"

    @model_validator(mode="after")
    def _is_of_every_model(self) -> Self:
        if "model" in self.where:
            raise ValueError("a metric has a figure for each model: take `model` out of `where`")
        return self


class Figure(NamedTuple):
    value: float
    doubted: bool


class MetricGate(_Rows):
    """Bounds on one cell: of an entry of `metrics`, or of any `table` and `column`."""

    metric: Name | None = None
    table: Name | None = None
    column: Name | None = None
    model: str | None = None
    at_least: Number | None = None
    at_most: Number | None = None

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if (self.table or self.column) if self.metric else not (self.table and self.column):
            raise ValueError("expected either a `table` with its `column`, or a `metric`")
        if self.at_least is None and self.at_most is None:
            raise ValueError("expected at_least, at_most or both")
        if self.at_least is not None and self.at_most is not None and self.at_least > self.at_most:
            raise ValueError("at_least is above at_most, so no figure could pass")
        return self

    def gated(self, metrics: Mapping[str, Metric]) -> Metric:
        """With all the gate's cells but its model."""
        own = {key: value for key, value in self.cells.items() if key != "model"}
        if not self.metric:
            return Metric.model_validate({"table": self.table, "column": self.column, "where": own})
        base = metrics[self.metric]
        for key in own.keys() & base.cells.keys():
            if not _matches(base.cells[key], own[key]):
                raise InputError(f"the metric '{self.metric}' already sets '{key}'")
        rest = {key: value for key, value in own.items() if key not in base.cells}
        return base.model_copy(update={"where": base.where | rest})

    def outcome(
        self, metrics: Mapping[str, Metric], tables: Mapping[str, pd.DataFrame]
    ) -> dict[str, Any]:
        """For the record: its `name`, whether it was `met`, and a `text` that says how."""
        metric = self.gated(metrics)
        cells = {key: value for key, value in self.cells.items() if key == "model"} | metric.cells
        bounds = {"at least": self.at_least, "at most": self.at_most}
        wanted = " and ".join(f"{how} {at:.12g}" for how, at in bounds.items() if at is not None)
        name = ", ".join(filter(None, (metric.table, in_words(cells))))
        try:
            value, doubted = figure_in(rows_of(metric, tables, cells), metric.column)
        except InputError as error:
            met, found = False, f"no figure ({error})"
        else:
            is_low = self.at_least is not None and value < self.at_least
            is_high = self.at_most is not None and value > self.at_most
            met = not (is_low or is_high or doubted)
            # Rounding must not make a miss look like its bound.
            found = repr(value) if float(f"{value:g}") in bounds.values() else f"{value:g}"
            found += ", but that figure is doubted: see the findings" * doubted
        text = f"{name}: expected {self.metric or metric.column} of {wanted}, found {found}"
        return {"name": f"{name}: {self.metric or metric.column}", "met": met, "text": text}


def require_columns(metric: Metric, keys: Iterable[str], known: Mapping[str, Any]) -> None:
    """`known` has each table's columns."""
    if metric.table not in known:
        shown = (name for name in known if not name.startswith("_"))
        raise InputError(unknown("table", metric.table, shown), option="table")
    columns = set(map(str, known[metric.table]))
    columns |= {"model"} if metric.table == RECIPES else set()
    for name in (metric.column, *keys):
        if name == "model" and name not in columns:
            raise InputError(
                f"{metric.table} has no column 'model', so it has no figure for each model. A gate "
                "without `model` can pick one of its rows with `where`"
            )
        if name not in columns:
            raise InputError(unknown(f"column of {metric.table}", name, columns))


def rows_of(
    metric: Metric, tables: Mapping[str, pd.DataFrame], cells: Mapping[str, Cell]
) -> pd.DataFrame:
    require_columns(metric, cells, tables)
    rows = tables[metric.table].rename(columns=str)
    return picked(rows.assign(model=rows["recipe"]) if metric.table == RECIPES else rows, cells)


def picked(rows: pd.DataFrame, cells: Mapping[str, Cell]) -> pd.DataFrame:
    """Raises an `InputError` if no row has these cells."""
    for key, wanted in cells.items():
        kept = rows[np.array([_matches(cell, wanted) for cell in rows[key]], bool)]
        if kept.empty and len(rows):
            raise InputError(f"no row has {in_words({key: wanted})}, only {_values(rows, key)}")
        rows = kept
    if rows.empty:
        raise InputError("the table is empty")
    return rows


def figure_in(rows: pd.DataFrame, column: str) -> Figure:
    """Raises an `InputError` unless there is one row, with a number in that column."""
    if len(rows) > 1:
        keys = [key for key in rows if key != column and len(set(map(str, rows[key]))) > 1]
        # Figures differ too, but are of no use in picking a row.
        keys.sort(key=lambda key: key != "eps" and rows[key].dtype.kind == "f")
        hint = f": pick one by {keys[0]}, which is {_values(rows, keys[0])}" if keys else ""
        raise InputError(f"{len(rows):,} rows match{hint}")
    row = {key: cells.iloc[0] for key, cells in rows.items()}
    if _is_empty(value := row[column]):
        raise InputError("its cell is empty")
    if not isinstance(value, numbers.Real | np.bool_):
        raise InputError(f"{value!r:.40} is no number")
    # As for the other gates, doubt is about the worst case.
    is_clean = column in ("clean_accuracy", "clean_mean", "clean_sd")
    is_worst_case = row.get("attack", WORST_CASE) == WORST_CASE and not is_clean
    return Figure(float(value), is_worst_case and _matches(row.get("doubted"), True))


def in_words(cells: Mapping[str, Cell]) -> str:
    return ", ".join(f"{key} {_text(key, value)}" for key, value in cells.items())


def _values(rows: pd.DataFrame, key: str) -> str:
    values = list(dict.fromkeys(_text(key, cell) for cell in rows[key]))
    return ", ".join(values[:LISTED_VALUES]) + ", …" * (len(values) > LISTED_VALUES)


def _text(key: str, cell: Any) -> str:
    if _is_empty(cell):
        return "null"
    return eps_text(cell) if key == "eps" and isinstance(cell, float) else str(cell)


def _is_empty(cell: Any) -> bool:
    return pd.api.types.is_scalar(cell) and bool(pd.isna(cell) or cell == "")


def _matches(cell: Any, wanted: Cell) -> bool:
    if _is_empty(cell) or _is_empty(wanted):
        return _is_empty(cell) and _is_empty(wanted)
    if not isinstance(cell, numbers.Real | np.bool_):
        return str(cell) == str(wanted)
    try:
        number = float(parse_number(wanted) if isinstance(wanted, str) else wanted or 0)
    except ValueError:
        return False
    # A table may hold a budget in float32.
    return math.isclose(cell, number, rel_tol=1e-7 if cell % 1 else 0)
