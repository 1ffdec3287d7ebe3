"""Named bars in groups. They are sketched, so a section can afford a chart for every budget."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from harness import Figure
from harness_reports.plot import LETTER_WIDTH, WIDTH
from harness_reports.sketch import COLOURS, FAINT, INK, Label, Shape, Sketch

LINE, THICKNESS, GAP = 16, 10, 6
LONGEST_NAME, LONGEST_HEADING = 30, 64


class Bar(NamedTuple):
    """`text` follows the bar, and stands alone if `length` is not finite."""

    name: str
    length: float
    text: str
    stressed: bool = False


def bar_chart(title: str, groups: Mapping[str, Sequence[Bar]]) -> Figure:
    """Each group under its heading, all on one scale from 0."""
    bars = [bar for group in groups.values() for bar in group]
    left = GAP + LETTER_WIDTH * max(len(_short(bar.name)) for bar in bars)
    drawn = [bar for bar in bars if 0 < bar.length < math.inf]
    scale = min(
        ((WIDTH - left - GAP - LETTER_WIDTH * len(bar.text)) / bar.length for bar in drawn),
        default=0,
    )
    sketch, y = Sketch(WIDTH, 0), 0
    for heading, group in groups.items():
        for line in textwrap.wrap(heading, LONGEST_HEADING):
            y += LINE
            sketch.labels.append(Label(line, 0, y - 4, "start", INK))
        for bar in group:
            y += LINE
            right = left + (scale * bar.length if bar in drawn else 0)
            top, bottom = y - 3 - THICKNESS, y - 3
            outline = [(left, top), (right, top), (right, bottom), (left, bottom)]
            colour, opacity = (COLOURS[0], 1) if bar.stressed else (FAINT, 0.45)
            sketch.shapes.append(Shape(outline, colour, opacity=opacity, tip=bar.name))
            sketch.labels += [
                Label(_short(bar.name), left - GAP, y - 4, "end", INK if bar.stressed else FAINT),
                Label(bar.text, right + GAP, y - 4, "start"),
            ]
        y += GAP
    sketch.height = y
    return Figure(title, sketch, sketch.inches)


def _short(name: str) -> str:
    """Names of a sweep differ at their ends."""
    half = LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
