"""The keys of a model that mean the same for every builder."""

from typing import Annotated, Literal

from pydantic import Field, StrictInt

from harness.components.options import Number, Options
from harness.data.selection import Size


class Setup(Options):
    """What a model expects of its input, and how its output is to be read."""

    scale: Annotated[Number, Field(gt=0)] | None = None
    channel_order: Literal["rgb", "bgr"] = "rgb"
    size: Size | None = None
    output: StrictInt | str | None = None
    class_names: tuple[str, ...] | None = None
    check_setup: bool = True
