"""A chart as plain shapes. The page writes them as SVG, and matplotlib paints them for export.

Lengths are in points, from the top left corner.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import matplotlib.figure

Point = tuple[float, float]

INK, FAINT, GRID = "#1d2939", "#5b6678", "#e4e7ec"
FONT_SIZE = 11
# The first seven are Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = (
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#333333",
    "#8c6d31",
    "#882255",
    "#8a7fd6",
)
# Corners, turn in degrees, and the radius of every other corner: circle, square, triangle, ...
MARKERS = ((16, 0, 1), (4, 45, 1), (3, 0, 1), (4, 0, 1), (3, 60, 1), (10, 0, 0.5), (8, 45, 0.45))
DASHES = ((), (6, 3), (2, 3))


@dataclass(frozen=True)
class Look:
    """A model's colour, marker and dashes. Any one of them may be lost, in print or to an eye."""

    place: int

    @property
    def colour(self) -> str:
        return COLOURS[self.place % len(COLOURS)]

    @property
    def dashes(self) -> tuple[int, ...]:
        return DASHES[self.place // len(COLOURS) % len(DASHES)]

    def marker(self, x: float = 0, y: float = 0, scale: float = 1) -> list[Point]:
        corners, turn, inner = MARKERS[self.place % len(MARKERS)]
        radius = scale * (3.6 + 4 / corners + 3 * (1 - inner))
        polar = [
            (radius * (inner if each % 2 else 1), math.radians(turn + 360 * each / corners))
            for each in range(corners)
        ]
        return [(x + far * math.sin(angle), y - far * math.cos(angle)) for far, angle in polar]


@dataclass(frozen=True)
class Shape:
    """A line of `width`, or a filled outline if that is 0. `tip` shows under the pointer."""

    points: Sequence[Point]
    colour: str
    width: float = 0
    opacity: float = 1
    dashes: tuple[int, ...] = ()
    model: str | None = None
    tip: str = ""
    # Marks the budget that the reader has chosen, so it belongs to the page only.
    eps: float | None = None


@dataclass(frozen=True)
class Label:
    text: str
    x: float
    y: float
    anchor: Literal["start", "middle", "end"] = "middle"
    colour: str = FAINT
    upright: bool = False
    model: str | None = None


@dataclass
class Sketch:
    """Calling it draws it, so that it serves as a `Figure`'s `draw`."""

    width: float
    height: float
    shapes: list[Shape] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)

    @property
    def inches(self) -> tuple[float, float]:
        return self.width / 72, self.height / 72

    def __call__(self, figure: "matplotlib.figure.Figure") -> None:
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, self.width), ylim=(self.height, 0))
        axes.set_axis_off()
        for shape in self.shapes:
            xs, ys = zip(*shape.points, strict=True)
            if shape.width == 0:
                axes.fill(xs, ys, color=shape.colour, alpha=shape.opacity, linewidth=0, zorder=1)
            elif shape.eps is None:
                (line,) = axes.plot(xs, ys, color=shape.colour, linewidth=shape.width, zorder=1)
                line.set_dashes([length / shape.width for length in shape.dashes])
        for label in self.labels:
            axes.text(
                label.x,
                label.y,
                label.text,
                color=label.colour,
                size=0.9 * FONT_SIZE,  # Its font is wider than a browser's.
                ha={"start": "left", "middle": "center", "end": "right"}[label.anchor],
                rotation=90 * label.upright,
                rotation_mode="anchor",
            )
