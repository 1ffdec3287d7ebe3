"""Several of a suite's threats at once."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import field_validator, model_validator

from harness.records.errors import InputError, unknown
from harness.records.wording import eps_text
from harness.threats.budgets import Budget, Budgets
from harness.threats.threat import Threat


class Union(Threat):
    """Each image's worst case over other threats of the suite, each at one of its budgets."""

    name = "union"

    of: dict[str, Budget]
    eps: Budgets = (1,)

    @field_validator("of", mode="before")
    @classmethod
    def _names_threats(cls, members: Any) -> Any:
        if not (isinstance(members, Mapping) and members):
            raise ValueError("expected threats with a budget each, like {linf: 8/255, sticker: 2}")
        return members

    @model_validator(mode="after")
    def _sets_nothing_of_its_own(self) -> Self:
        if self.eps != (1,) or self.access != "gradients" or self.queries:
            raise ValueError("a union takes its budgets, access and queries from its threats")
        return self

    def as_written(self) -> dict[str, Any]:
        return {"use": self.name, **self.model_dump(mode="json", exclude={"access", "queries"})}

    def among(self, threats: Mapping[str, Threat]) -> Self:
        """Checks its members against the suite's threats, and takes on their target."""
        for name, eps in self.of.items():
            if isinstance(threats[name], Union):
                raise InputError(f"'{name}' is a union too: list its threats here", option="of")
            if eps not in threats[name].eps:
                valid = map(eps_text, threats[name].eps)
                raise InputError(unknown(f"eps of {name}", eps_text(eps), valid), option="of")
        target, *others = {threats[name].target for name in self.of}
        if others or self.target not in (None, target):
            raise InputError("a union and all its threats need the same `target`", option="of")
        return self.model_copy(update={"target": target})
