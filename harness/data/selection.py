"""The keys of `data` that mean the same for every source."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, PositiveInt

from harness.components.configured import Source
from harness.components.options import Options

LONGEST_SIDE = 4096


def height_and_width(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


def _modest(size: int | tuple[int, int]) -> int | tuple[int, int]:
    if (side := max(height_and_width(size))) > LONGEST_SIDE:
        raise ValueError(f"expected sides of at most {LONGEST_SIDE:,} pixels, found {side:,}")
    return size


Size = Annotated[PositiveInt | tuple[PositiveInt, PositiveInt], AfterValidator(_modest)]


class Selection(Options):
    samples: PositiveInt | None = None
    select: Literal["random", "first"] = "random"
    train: Source | None = None
    size: Size | None = None
    classes: Any = None
    class_names: tuple[str, ...] | None = None
    # The number that the source gives to the models' first class.
    first_label: int = 0
