"""A suite's `expect` entries: figures that a run must reach."""

import math
from typing import Annotated, Self

import pandas as pd
from pydantic import Field, model_validator

from harness.components.options import Number, Options
from harness.records.schemas import WORST_CASE
from harness.records.wording import eps_text, measure_name

Fraction = Annotated[Number, Field(ge=0, le=1)]
GATED = ("robust_accuracy", "clean_accuracy", "certified_accuracy")


class Expectation(Options):
    model: str
    threat: str
    eps: Number
    attack: str = WORST_CASE
    robust_accuracy_at_least: Fraction | None = None
    clean_accuracy_at_least: Fraction | None = None
    certified_accuracy_at_least: Fraction | None = None

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if not self._floors:
            raise ValueError(f"expected {' or '.join(f'{each}_at_least' for each in GATED)}")
        if "certified_accuracy" in self._floors and self.attack != WORST_CASE:
            raise ValueError("a certified figure belongs to no attack: leave `attack` out")
        return self

    @property
    def _floors(self) -> dict[str, float]:
        floors = {column: getattr(self, f"{column}_at_least") for column in GATED}
        return {column: floor for column, floor in floors.items() if floor is not None}

    def misses(self, summary: pd.DataFrame) -> list[str]:
        row = (
            summary.set_index(["model", "threat", "attack", "eps"])
            .sort_index()
            .loc[self.model, self.threat, self.attack, self.eps]
        )
        # Under a target the column holds another measure, which must not pass for robustness.
        names = {"robust_accuracy": measure_name(True)} if row.targeted else {}
        place = f"{self.model}, {self.threat} {eps_text(self.eps)}, {self.attack}"
        misses = []
        for column, floor in self._floors.items():
            why = "see certificates.csv" if column == "certified_accuracy" else row.status
            found = f"no figure ({why})" if math.isnan(row[column]) else f"{row[column]:g}"
            is_doubted = (column, self.attack) == ("robust_accuracy", WORST_CASE) and row.doubted
            if is_doubted:
                found += f", but that figure is doubted ({row.doubts}): see the findings"
            if is_doubted or not row[column] >= floor:
                expected = f"{names.get(column, column)} of at least {floor:g}"
                misses.append(f"{place}: expected {expected}, found {found}")
        return misses
