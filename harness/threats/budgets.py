"""A threat's budgets as a suite writes them: one, a list, or a range."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from harness.components.options import Number, Options

MOST_BUDGETS = 1000
Budget = Annotated[Number, Field(ge=0)]


class BudgetRange(Options):
    first: Budget = Field(alias="from")
    to: Budget
    step: Annotated[Number, Field(gt=0)]

    def budgets(self) -> list[float]:
        steps = (self.to - self.first) / self.step + 1e-9
        if not 0 <= steps < MOST_BUDGETS:
            raise ValueError(f"expected a rising range of at most {MOST_BUDGETS:,} budgets")
        return [_as_typed(self.first + count * self.step) for count in range(int(steps) + 1)]


def _as_typed(eps: float) -> float:
    """Removes the drift of adding floats, so that a range gives 0.07 and 3/255 as a list would."""
    for exact in (round(eps, 8), round(eps * 255, 4) / 255):
        if abs(exact - eps) < 1e-13:
            return exact
    return eps


def _one_or_many(eps: Any) -> Any:
    if isinstance(eps, Mapping):
        return BudgetRange.model_validate(eps).budgets()
    eps = eps.tolist() if hasattr(eps, "tolist") else eps
    return [eps] if isinstance(eps, str | int | float) else eps


def _rising(eps: tuple[float, ...]) -> tuple[float, ...]:
    if not eps:
        raise ValueError("expected at least one budget")
    return tuple(sorted(set(eps)))


Budgets = Annotated[
    tuple[Budget, ...],
    BeforeValidator(_one_or_many),
    AfterValidator(_rising),
    WithJsonSchema({"type": ["number", "string", "array", "object"]}),
]
