"""How a unit of work ends."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import NDArray

Arrays = dict[str, "NDArray[Any]"]


@dataclass(frozen=True)
class Record:
    """What a unit stores, less its images: arrays, and facts as JSON."""

    arrays: Arrays
    facts: dict[str, Any]


class Outcome(NamedTuple):
    record: Record
    images: "NDArray[Any] | None" = None


@dataclass(frozen=True)
class Failure:
    reason: str
    outside_budget: bool = False
