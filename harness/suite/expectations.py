"""A suite's `expect` entries: figures that a run must reach."""

import math
from typing import Annotated, Self

import pandas as pd
from pydantic import Field, model_validator

from harness.components.options import Number, Options
from harness.records.schemas import WORST_CASE
from harness.records.wording import eps_text, measure_name

Fraction = Annotated[Number, Field(ge=0, le=1)]


class Expectation(Options):
    model: str
    threat: str
    eps: Number
    attack: str = WORST_CASE
    robust_accuracy_at_least: Fraction | None = None
    clean_accuracy_at_least: Fraction | None = None

    @model_validator(mode="after")
    def _asks_for_something(self) -> Self:
        if self.robust_accuracy_at_least is None and self.clean_accuracy_at_least is None:
            raise ValueError("expected robust_accuracy_at_least or clean_accuracy_at_least")
        return self

    def misses(self, summary: pd.DataFrame) -> list[str]:
        row = (
            summary.set_index(["model", "threat", "attack", "eps"])
            .sort_index()
            .loc[self.model, self.threat, self.attack, self.eps]
        )
        floors = {
            "robust_accuracy": self.robust_accuracy_at_least,
            "clean_accuracy": self.clean_accuracy_at_least,
        }
        # Under a target the column holds another measure, which must not pass for robustness.
        names = {"robust_accuracy": measure_name(True)} if row.targeted else {}
        place = f"{self.model}, {self.threat} {eps_text(self.eps)}, {self.attack}"
        misses = []
        for column, floor in floors.items():
            if floor is None:
                continue
            found = f"no figure ({row.status})" if math.isnan(row[column]) else f"{row[column]:g}"
            is_doubted = (column, self.attack) == ("robust_accuracy", WORST_CASE) and row.doubted
            if is_doubted:
                found += f", but that figure is doubted ({row.doubts}): see the findings"
            if is_doubted or not row[column] >= floor:
                expected = f"{names.get(column, column)} of at least {floor:g}"
                misses.append(f"{place}: expected {expected}, found {found}")
        return misses
