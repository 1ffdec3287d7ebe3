"""The key `reject`: when a model declines to answer."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic
from pydantic import Field

from harness.components.configured import Configured, configure
from harness.components.local_code import Factory, NamedCallable
from harness.components.options import Context, Number, Options
from harness.components.registry import Registry

Share = Annotated[Number, Field(gt=0, lt=1)]
FORMS = (
    {"class"},
    {"confidence_below"},
    {"false_alarms"},
    {"detector", "false_alarms"},
    {"detector", "threshold"},
)


def _detector(entry: Any, info: pydantic.ValidationInfo) -> Configured | NamedCallable:
    if isinstance(entry, Mapping) or (isinstance(entry, str) and ":" not in entry):
        return configure("detectors", entry, info.context or Context(Registry()))
    return pydantic.TypeAdapter[NamedCallable](Factory).validate_python(entry)


def _as_written(detector: Configured | NamedCallable) -> Any:
    return detector.as_written() if isinstance(detector, Configured) else detector.text


class Reject(Options):
    """An output that means "reject", a least confidence, or a detector with its threshold."""

    output: Annotated[int, Field(ge=-1)] | None = Field(None, alias="class")
    confidence_below: Share | None = None
    detector: (
        Annotated[Any, pydantic.PlainValidator(_detector), pydantic.PlainSerializer(_as_written)]
        | None
    ) = None
    threshold: Number | None = None
    false_alarms: Share | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _says_what_it_means(cls, written: Any) -> Any:
        if isinstance(written, int | float | str):
            raise ValueError("expected a mapping, like {class: 10} or {confidence_below: 0.7}")
        return written

    @pydantic.model_validator(mode="after")
    def _has_one_form(self) -> Self:
        values = zip(self.key_names(), dict(self).values(), strict=True)
        if (given := {key for key, value in values if value is not None}) not in FORMS:
            raise ValueError(
                "expected `class`, `confidence_below` or `false_alarms` alone, or `detector` with "
                f"either `threshold` or `false_alarms`, found {', '.join(sorted(given)) or 'none'}"
            )
        return self

    @property
    def stated_threshold(self) -> float | None:
        """On the score of `Rejecting`, which for a confidence is the log-odds against the class."""
        if (least := self.confidence_below) is None:
            return self.threshold
        # A share of votes may be exactly the least, and rounding must not put it below.
        return math.log((1 - least) / least) + 1e-6
