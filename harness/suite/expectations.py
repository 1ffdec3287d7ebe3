"""A suite's `expect` entries: figures that a run must reach."""

import math
from typing import Annotated, Self

import pandas as pd
from pydantic import Field, model_validator

from harness.components.options import Number, Options
from harness.output.results import WORST_CASE
from harness.wording import eps_text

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
        return [
            f"{self.model}, {self.threat} {eps_text(self.eps)}, {self.attack}: "
            f"expected {column} of at least {floor:g}, found "
            + (f"no figure ({row.status})" if math.isnan(row[column]) else f"{row[column]:g}")
            for column, floor in floors.items()
            if floor is not None and not row[column] >= floor
        ]
