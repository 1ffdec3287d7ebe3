"""What an attacker may do: a norm, its budgets, and whether a given class must be reached."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator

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


class Threat(Options):
    norm: Literal["linf", "l2", "l1", "l0"]
    eps: tuple[Budget, ...]
    target: Literal["random", "next"] | None = None

    @property
    def targeted(self) -> bool:
        return self.target is not None

    @field_validator("norm", mode="before")
    @classmethod
    def _any_spelling(cls, norm: Any) -> str:
        spelt = str(norm).lower().replace("∞", "inf").replace("_", "").replace("-", "")
        return {"inf": "linf", "2": "l2", "1": "l1", "0": "l0"}.get(spelt, spelt)

    @field_validator("eps", mode="before")
    @classmethod
    def _one_or_many(cls, eps: Any) -> Any:
        if isinstance(eps, Mapping):
            return BudgetRange.model_validate(eps).budgets()
        eps = eps.tolist() if hasattr(eps, "tolist") else eps
        return [eps] if isinstance(eps, str | int | float) else eps

    @field_validator("eps")
    @classmethod
    def _on_the_pixel_scale(cls, eps: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
        if not eps:
            raise ValueError("expected at least one budget")
        if info.data.get("norm") == "linf" and max(eps) > 1:
            raise ValueError(
                f"pixels are in [0, 1], so an L∞ budget is at most 1, found {max(eps):g}. "
                f"Did you mean {max(eps):g}/255?"
            )
        if info.data.get("norm") == "l0" and any(budget % 1 for budget in eps):
            raise ValueError("an L0 budget counts pixels, so expected whole numbers")
        return tuple(sorted(set(eps)))
