"""What a measure returns, and what it may declare."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from numpy.typing import NDArray

from harness.reporting import Configured

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Distances:
    """`matrix[i, j]` is the distance from class i to class j. The diagonal is ignored.

    Entries are at least 0. They may be NaN for a class that the model never predicts.
    """

    matrix: NDArray[Any]
    # How many images are expected to go from i to j, on any scale. Replaces the paper's 1/d rule.
    flips: NDArray[Any] | None = None
    # The share of the searches behind `matrix` that found no way to their class.
    unreachable: float = 0.0
    # A place in the plane for each of the survey's images, for the report to draw.
    embedding: NDArray[Any] | None = None


@dataclass(frozen=True)
class MeasureTraits:
    size: int | None = None
    budgeted: bool = False
    reads_layer: bool = True


def measure(
    *, size: int | None = None, budgeted: bool = False, reads_layer: bool = True
) -> Callable[[Function], Function]:
    """Optional. `size` is the number of images to survey where the suite does not say.

    A `budgeted` measure is called with `(survey, threat)` and gives a result for each eps.
    One that never reads `survey.points` says `reads_layer=False`.
    """

    def mark(function: Function) -> Function:
        function.traits = MeasureTraits(size, budgeted, reads_layer)  # type: ignore[attr-defined]
        return function

    return mark


def traits_of(configured: Configured) -> MeasureTraits:
    return getattr(configured.target, "traits", MeasureTraits())
