"""The parts of a report, as data. Plugins describe sections; each report decides how they look."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import matplotlib.figure
    import pandas as pd
    from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Block:
    """A block about one threat, budget or model is shown only while the reader has it chosen."""

    threat: str | None = None
    eps: float | None = None
    model: str | None = None


@dataclass(frozen=True)
class Table(Block):
    """`formats` maps a column to a format spec such as `.1%`. Missing values show as a dash.

    A row is hidden with any model that its `model_columns` name. In a `matrix` the first column
    names the rows, and each of the others is a model's and holds shares, which are shaded.
    """

    title: str
    rows: "pd.DataFrame"
    formats: Mapping[str, str] = field(default_factory=dict)
    model_columns: Sequence[str] = ("model",)
    matrix: bool = False


@dataclass(frozen=True)
class Figure(Block):
    """`draw` fills an empty matplotlib figure of `size` inches, already in the report's style."""

    title: str
    draw: "Callable[[matplotlib.figure.Figure], None]"
    size: tuple[float, float] = (5.2, 3.4)


@dataclass(frozen=True)
class Picture:
    """CHW pixels in [0, 1]."""

    pixels: "NDArray[Any]"
    caption: str = ""


@dataclass(frozen=True)
class ImageGrid(Block):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Picture | None]]


@dataclass(frozen=True)
class Section:
    """A text block is a paragraph of plain text. Sections appear by rising `order`.

    One that `follows_threat` is shown only under the threats that its blocks name.
    """

    title: str
    blocks: Sequence[str | Table | Figure | ImageGrid]
    order: int = 50
    follows_threat: bool = field(default=False, kw_only=True)
