"""A table's values as text, the same in every format."""

import math
import numbers
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from harness import Table
from harness.reporting import percent, with_spread


@dataclass(frozen=True)
class Spread:
    """A mean share, with its standard deviation between seeds."""

    mean: float
    sd: float

    def __str__(self) -> str:
        return with_spread(percent(self.mean), self.sd)


def cell_text(value: Any, spec: str | None = None) -> str:
    if isinstance(value, str | bool):
        return str(value)
    if pd.isna(value):
        return "–"
    if not isinstance(value, numbers.Real):
        return str(value)
    if math.isinf(value):
        return "∞" if float(value) > 0 else "−∞"
    if spec and (share := re.fullmatch(r"\.(\d)%", spec)):
        return percent(float(value), int(share[1]))
    return format(value, spec or ("," if isinstance(value, numbers.Integral) else ".4g"))


def text_rows(table: Table) -> Iterator[tuple[list[Any], list[str]]]:
    """Each row's values, and their texts."""
    specs = [table.formats.get(name, ".0%" if table.matrix else None) for name in table.rows]
    for values in table.rows.to_numpy(object).tolist():
        yield values, list(map(cell_text, values, specs))


def numeric_columns(table: Table) -> list[bool]:
    return [
        column.dtype.kind in "iuf"
        or (column.dtype == object and any(isinstance(value, Spread) for value in column))
        for _, column in table.rows.items()
    ]
