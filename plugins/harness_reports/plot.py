"""Axes, legends and notes, for the charts that are sketched."""

import math
import textwrap
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from harness import Results
from harness.reporting import Board, by_recipe
from harness_reports.sketch import FAINT, FONT_SIZE, GRID, INK, Label, Look, Point, Shape, Sketch

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 420, 50, 402, 12, 222
LETTER_WIDTH = 0.6 * FONT_SIZE
LONGEST_NAME = 54
LONGEST_LINE = 72
DOTTED = (1.5, 2.5)


class Entry(NamedTuple):
    """Of a legend. It is hidden with its `model`."""

    name: str
    look: Look
    mark: str = ""
    model: str | None = None


def looks(results: Results) -> dict[str, Look]:
    """Seeds have the look of their recipe."""
    places = {name: Look(place) for place, name in enumerate(by_recipe(results).record["models"])}
    models = results.record["models"].items()
    return places | {name: places[facts.get("recipe", name)] for name, facts in models}


def not_drawn(board: Board, drawn: Container[str]) -> str:
    missing = [row.model for row in board.rows if row.model not in drawn]
    return f"Not drawn, for lack of a figure: {', '.join(missing)}." if missing else ""


class Plot:
    """Axes for values from `first` to `last` across, and for shares from 0 to 1 upward."""

    def __init__(self, first: float, last: float, across: str, upward: str) -> None:
        self._first, self._span = first, (last - first) or 1
        self.sketch = Sketch(WIDTH, BOTTOM + 44)
        for share in (0, 0.25, 0.5, 0.75, 1):
            y = self.at(first, share)[1]
            self.draw([(LEFT, y), (RIGHT, y)], GRID if share else FAINT, 0.8)
            self.sketch.labels.append(Label(f"{share:.0%}", LEFT - 7, y + 4, "end"))
        self.sketch.labels += [
            Label(across, (LEFT + RIGHT) / 2, BOTTOM + 33),
            Label(upward, 10, (TOP + BOTTOM) / 2, upright=True),
        ]

    def at(self, value: float, share: float) -> Point:
        x = LEFT + (RIGHT - LEFT) * (value - self._first) / self._span
        return x, BOTTOM - (BOTTOM - TOP) * share

    def draw(self, *arguments: Any, **keywords: Any) -> None:
        self.sketch.shapes.append(Shape(*arguments, **keywords))

    def ticks(self, texts: Mapping[float, str]) -> None:
        """From the right, leaving out those that would crowd."""
        room, taken = LETTER_WIDTH * (2 + max(map(len, texts.values()))), math.inf
        for value in sorted(texts, reverse=True):
            x, y = self.at(value, 0)
            if taken - x >= room:
                self.draw([(x, y), (x, y + 4)], FAINT, 0.8)
                self.sketch.labels.append(Label(texts[value], x, y + 17))
                taken = x

    def floor_marker(self, point: Point, look: Look, model: str | None, tip: str) -> None:
        """Hollow, and wide enough to ring the marker of a figure that it meets."""
        corners = look.marker(*point, scale=1.25)
        self.draw(corners, look.colour, opacity=0, model=model, tip=tip)
        self.draw([*corners, *corners[:2]], look.colour, 1, model=model)

    def legend(self, entries: Iterable[Entry]) -> None:
        x = math.inf
        for whole, look, mark, model in entries:
            half = (LONGEST_NAME - len(mark)) // 2  # Long names often differ only at their end.
            name = whole if len(whole) <= 2 * half else f"{whole[: half - 1]}…{whole[-half:]}"
            width = 36 + LETTER_WIDTH * len(name + mark)
            if x + width > WIDTH + 10:
                x, self.sketch.height = 8, self.sketch.height + 18
            y = self.sketch.height - 11
            self.draw([(x, y), (x + 22, y)], look.colour, 1.6, dashes=look.dashes, model=model)
            self.draw(look.marker(x + 11, y), look.colour, model=model)
            self.sketch.labels.append(Label(name, x + 27, y + 4, "start", INK, model=model))
            if mark:
                end = x + width - 9
                self.sketch.labels.append(Label(mark.strip(), end, y + 4, "end", model=model))
            x += width

    def notes(self, *texts: str) -> None:
        """Beneath the legend and within the figure, since an exported one has no page around it."""
        for line in (line for text in texts for line in textwrap.wrap(text, LONGEST_LINE)):
            self.sketch.height += 14
            self.sketch.labels.append(Label(line, 8, self.sketch.height - 4, "start"))
