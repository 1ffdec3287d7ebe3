"""Robust accuracy against eps, and against clean accuracy."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from harness import Figure, Results, Section
from harness.reporting import Board, BoardRow, eps_text, leaderboards
from harness_reports.sketch import FAINT, FONT_SIZE, GRID, INK, Label, Look, Point, Shape, Sketch
from harness_reports.views import MOST_BUDGETS

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 420, 50, 402, 12, 222
LETTER_WIDTH = 0.6 * FONT_SIZE
LONGEST_NAME = 54
MOST_MARKERS = 10


def looks(results: Results) -> dict[str, Look]:
    return {model: Look(place) for place, model in enumerate(results.record["models"])}


def charts(results: Results) -> Iterator[Section]:
    """Worst-case robust accuracy against eps with 95% bands, and against clean accuracy."""
    figures, styles = [], looks(results)
    boards = zip(leaderboards(results, None), leaderboards(results, MOST_BUDGETS), strict=True)
    for whole, offered in boards:
        if not (judged := _judged(whole, range(len(whole.eps)))):
            continue
        sketch = _curves(whole, judged, styles, offered.eps)
        title = f"{whole.measure.capitalize()} against budget, {whole.threat}"
        figures.append(Figure(title, sketch, sketch.inches, threat=whole.threat))
        for place, eps in enumerate(offered.eps):
            if _judged(offered, [place]):
                sketch = _trade_off(offered, place, styles)
                title = f"What it costs, {whole.threat} at {eps_text(eps)}"
                figures.append(Figure(title, sketch, sketch.inches, threat=whole.threat, eps=eps))
    if figures:
        text = (
            "Bands and whiskers are 95% intervals. A curve starts at the clean accuracy, and has a "
            "gap where an attack failed. Up and to the right is better."
        )
        yield Section("Robustness and its price", [text, *figures], order=10)


def _judged(board: Board, places: Sequence[int]) -> list[BoardRow]:
    return [s for s in board.rows if any(s.scores[each].status == "ok" for each in places)]


class _Plot:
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

    def legend(self, rows: Sequence[BoardRow], styles: Mapping[str, Look]) -> None:
        x = math.inf
        for each in rows:
            model = each.model
            name = model if len(model) <= LONGEST_NAME else model[: LONGEST_NAME - 1] + "…"
            mark = max(score.mark for score in each.scores)
            width, look = 36 + LETTER_WIDTH * len(name + mark), styles[model]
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


def _curves(
    board: Board, judged: list[BoardRow], styles: Mapping[str, Look], offered: list[float]
) -> Sketch:
    plot = _Plot(0, board.eps[-1], f"eps ({board.norm})", board.measure)
    plot.ticks({eps: eps_text(eps) for eps in (0.0, *board.eps)})
    for eps in offered:
        plot.draw([plot.at(eps, 0), plot.at(eps, 1)], FAINT, 0.8, dashes=(2, 3), eps=eps)
    marked = board.eps[:: -math.ceil(len(board.eps) / MOST_MARKERS)]
    for each in reversed(judged):
        model, look = each.model, styles[each.model]
        for ok, group in itertools.groupby(each.scores, lambda score: score.status == "ok"):
            if not ok:
                continue
            run = list(group)
            start = [plot.at(0, each.clean_accuracy)] if run[0] is each.scores[0] else []
            low, middle, high = (
                [plot.at(score.eps, getattr(score, name)) for score in run]
                for name in ("low", "value", "high")
            )
            plot.draw(start + low + high[::-1], look.colour, opacity=0.14, model=model)
            plot.draw(start + middle, look.colour, 1.6, dashes=look.dashes, model=model)
            for score, point in zip(run, middle, strict=True):
                if score.eps in marked:
                    tip = f"{model} at {eps_text(score.eps)}: {score.text} ({score.interval})"
                    tip += score.mark
                    plot.draw(look.marker(*point), look.colour, model=model, tip=tip)
    plot.legend(judged, styles)
    return plot.sketch


def _trade_off(board: Board, place: int, styles: Mapping[str, Look]) -> Sketch:
    judged = _judged(board, [place])
    lowest, highest = (pick(100 * each.clean_accuracy for each in judged) for pick in (min, max))
    step = next(step for step in (1, 2, 5, 10, 20, 25) if highest - lowest <= 4 * step)
    first = max(0, step * math.floor(lowest / step - 0.25))
    last = min(100, step * math.ceil(highest / step + 0.25))
    plot = _Plot(first, last, "clean accuracy", board.measure)
    plot.ticks({value: f"{value}%" for value in range(first, last + 1, step)})
    for each in reversed(judged):
        score, look, clean = each.scores[place], styles[each.model], 100 * each.clean_accuracy
        whisker = [plot.at(clean, score.low), plot.at(clean, score.high)]
        plot.draw(whisker, look.colour, 1.2, model=each.model)
        tip = f"{each.model}: {each.clean} clean, {score.text} ({score.interval}){score.mark}"
        plot.draw(look.marker(*plot.at(clean, score.value)), look.colour, model=each.model, tip=tip)
    plot.legend(judged, styles)
    return plot.sketch
