"""Robust accuracy against eps, and against clean accuracy."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from harness import Figure, Results, Section
from harness.reporting import Board, BoardRow, Score, by_recipe, leaderboards
from harness_reports.plot import DOTTED, Entry, Plot, looks, not_drawn
from harness_reports.sketch import FAINT, Look, Point, Sketch
from harness_reports.views import MOST_BUDGETS

MOST_MARKERS = 10
BAND = 0.14
# Whether a threat allows a change even at a budget of 0, such as a shift with no rotation.
MOVES_AT_0 = "changes_at_eps_0"


def charts(results: Results) -> Iterator[Section]:
    """Worst-case robust accuracy against eps, and against clean accuracy."""
    figures, styles = [], looks(results)
    every = leaderboards(results := by_recipe(results), None)
    # A band has one meaning throughout a report.
    has_floors = any(board.proved for board in every)
    moving = {name for name, each in results.record["threats"].items() if each.get(MOVES_AT_0)}
    for whole, offered in zip(every, leaderboards(results, MOST_BUDGETS), strict=True):
        whole, offered, terms = _featured(whole), _featured(offered), whole.terms
        if _shown(whole, range(len(whole.eps))) and not terms.members:
            from_clean = terms.name not in moving
            sketch = _Curves(whole, from_clean, has_floors).sketch(styles, offered.eps)
            title = f"{whole.measure.capitalize()} against budget, {terms.name}{terms.aside}"
            figures.append(Figure(title, sketch, sketch.inches, threat=terms.name))
        for place, eps in enumerate(offered.eps):
            if _shown(offered, [place]):
                sketch = _trade_off(offered, place, styles)
                title = f"What it costs, {terms.at(eps)}"
                figures.append(Figure(title, sketch, sketch.inches, threat=terms.name, eps=eps))
    if figures:
        key = "Bands and whiskers are 95% intervals."
        if has_floors:
            key = (
                "A band reaches from what is proved up to what the attacks left, so at each "
                "budget that was run the true figure lies within it. Whiskers are 95% sampling "
                "intervals."
            )
        start = "the clean accuracy" + " if a budget of 0 changes nothing" * bool(moving)
        text = (
            f"{key} A curve starts at {start}, and has a gap where an attack failed. "
            "Up and to the right is better."
        )
        yield Section("Robustness and its price", [text, *figures], order=10)


def _featured(board: Board) -> Board:
    """With a curve's checkpoints cut down to those that stand out at some budget."""
    kept = {row.model for at in range(len(board.eps)) for row in board.featured(at)}
    return replace(board, rows=[row for row in board.rows if row.model in kept])


def _shown(board: Board, places: Sequence[int]) -> list[BoardRow]:
    return [
        row
        for row in board.rows
        if any(_is_judged(row.scores[each]) or row.scores[each].proved for each in places)
    ]


def _is_judged(score: Score) -> bool:
    return score.status == "ok"


def _entries(rows: Sequence[BoardRow], styles: Mapping[str, Look]) -> Iterator[Entry]:
    for each in rows:
        mark = max(score.mark for score in each.scores)
        yield Entry(each.model, styles[each.model], mark, each.model)


def _floor_key(board: Board, between: str) -> str:
    if not board.attacked:
        return "Hollow: at least (proved). No attack was run."
    return (
        f"{between} from at least (proved, hollow) to at most (attacked, filled). "
        "Whiskers: 95% sampling intervals of the attacked figures."
    )


class _Curves:
    def __init__(self, board: Board, from_clean: bool, has_floors: bool) -> None:
        self._board, self._from_clean, self._has_floors = board, from_clean, has_floors
        across = f"{board.terms.eps_name} ({board.norm})"
        self._plot = Plot(0, board.eps[-1], across, board.measure)
        self._marked = board.eps[:: -math.ceil(len(board.eps) / MOST_MARKERS)]

    def sketch(self, styles: Mapping[str, Look], offered: list[float]) -> Sketch:
        board, plot = self._board, self._plot
        plot.ticks({eps: board.terms.budget(eps) for eps in (0.0, *board.eps)})
        for eps in offered:
            plot.draw([plot.at(eps, 0), plot.at(eps, 1)], FAINT, 0.8, dashes=(2, 3), eps=eps)
        shown = _shown(board, range(len(board.eps)))
        for each in reversed(shown):
            self._floor(each, styles[each.model])
            self._attacked(each, styles[each.model])
        plot.legend(_entries(shown, styles))
        key = _floor_key(board, "Bands:") if board.proved else ""
        missing = not_drawn(board, [row.model for row in shown])
        plot.notes(_conditions(board), key, board.statistical_note, missing)
        return plot.sketch

    def _runs(
        self, row: BoardRow, wanted: Callable[[Score], bool]
    ) -> Iterator[tuple[list[Point], list[Score]]]:
        """Each stretch of wanted scores, with the clean accuracy if it starts there."""
        for is_wanted, group in itertools.groupby(row.scores, wanted):
            if is_wanted:
                run = list(group)
                is_first = self._from_clean and run[0] is row.scores[0]
                yield [self._plot.at(0, row.clean_accuracy)] * is_first, run

    def _points(self, run: list[Score], name: str) -> list[Point]:
        return [self._plot.at(score.eps, getattr(score, name)) for score in run]

    def _floor(self, row: BoardRow, look: Look) -> None:
        plot, model = self._plot, row.model
        for start, run in self._runs(row, lambda score: score.proved and _is_judged(score)):
            floor, ceiling = self._points(run, "floor"), self._points(run, "value")
            plot.draw(start + floor + ceiling[::-1], look.colour, opacity=BAND, model=model)
        for start, run in self._runs(row, lambda score: score.proved):
            floor = self._points(run, "floor")
            plot.draw(start + floor, look.colour, 1.2, dashes=DOTTED, model=model)
            for score, point in zip(run, floor, strict=True):
                if score.eps in self._marked:
                    plot.floor_marker(point, look, model, self._tip(model, score, score.bounds))

    def _attacked(self, row: BoardRow, look: Look) -> None:
        plot, model = self._plot, row.model
        for start, run in self._runs(row, _is_judged):
            low, middle, high = (self._points(run, name) for name in ("low", "value", "high"))
            if not self._has_floors:
                plot.draw(start + low + high[::-1], look.colour, opacity=BAND, model=model)
            plot.draw(start + middle, look.colour, 1.6, dashes=look.dashes, model=model)
            for score, point, *whisker in zip(run, middle, low, high, strict=True):
                if score.eps in self._marked:
                    if self._has_floors:
                        plot.draw(whisker, look.colour, 1, model=model)
                    tip = self._tip(model, score, _in_words(score))
                    plot.draw(look.marker(*point), look.colour, model=model, tip=tip)

    def _tip(self, model: str, score: Score, text: str) -> str:
        return f"{model} at {self._board.terms.budget(score.eps)}: {text}"


def _in_words(score: Score) -> str:
    if score.proved:
        return f"{score.bounds}{score.mark}; 95% sampling interval {score.interval}"
    return f"{score.text} ({score.interval}){score.mark}"


def _conditions(board: Board) -> str:
    return board.terms.conditions and f"Threat: {board.subject}."


def _trade_off(board: Board, place: int, styles: Mapping[str, Look]) -> Sketch:
    shown = _shown(board, [place])
    lowest, highest = (pick(100 * each.clean_accuracy for each in shown) for pick in (min, max))
    step = next(step for step in (1, 2, 5, 10, 20, 25) if highest - lowest <= 4 * step)
    first = max(0, step * math.floor(lowest / step - 0.25))
    last = min(100, step * math.ceil(highest / step + 0.25))
    plot = Plot(first, last, "clean accuracy", board.measure)
    plot.ticks({value: f"{value}%" for value in range(first, last + 1, step)})
    for each in reversed(shown):
        score, look, model = each.scores[place], styles[each.model], each.model
        floor, low, figure, high = (
            plot.at(100 * each.clean_accuracy, share)
            for share in (score.floor, score.low, score.value, score.high)
        )
        tip = f"{model}: {each.clean} clean, "
        if score.proved and _is_judged(score):
            left, right = ([(x + side, y) for x, y in (floor, figure)] for side in (-5, 5))
            plot.draw(left + right[::-1], look.colour, opacity=2 * BAND, model=model)
        if score.proved:
            plot.floor_marker(floor, look, model, tip + score.bounds)
        if _is_judged(score):
            plot.draw([low, high], look.colour, 1.2, model=model)
            plot.draw(look.marker(*figure), look.colour, model=model, tip=tip + _in_words(score))
    plot.legend(_entries(shown, styles))
    key = _floor_key(board, "Bars:") if board.proved else ""
    missing = not_drawn(board, [row.model for row in shown])
    plot.notes(_conditions(board), key, board.statistical_note, missing)
    return plot.sketch
