"""Clean and robust accuracy over the checkpoints of a training run."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from harness import Figure, Results, Section, Table
from harness.reporting import Block, Board, BoardRow, Paragraph, Score, leaderboards, points, some
from harness_reports.plot import DOTTED, Entry, Plot
from harness_reports.sketch import Look, Sketch
from harness_reports.views import MOST_BUDGETS

BAND = 0.14
MOST_MARKERS = 30
LONGEST_TICK = 16
CLEAN, ROBUST, PROVED = Look(6), Look(0), Look(2)


class Checkpoint(NamedTuple):
    file: str
    row: BoardRow
    score: Score


def training_curves(results: Results) -> Iterator[Section]:
    """Clean and robust accuracy over the checkpoints that a pattern in `weights` matches."""
    curves: dict[str, dict[str, str]] = {}
    for name, facts in results.record["models"].items():
        if "curve" in facts:
            curves.setdefault(facts["curve"], {})[name] = facts["checkpoint"]
    if not curves:
        return
    blocks, tables = list[Block](), []
    for board in leaderboards(results, MOST_BUDGETS):
        rows = {row.model: row for row in board.rows}
        for (place, eps), (curve, files) in itertools.product(enumerate(board.eps), curves.items()):
            own = [Checkpoint(file, rows[n], rows[n].scores[place]) for n, file in files.items()]
            title, sketch = f"{curve} over training, {board.terms.at(eps)}", _sketch(board, own)
            blocks += [
                Paragraph(_in_words(curve, board, own), threat=board.threat, eps=eps),
                Figure(title, sketch, sketch.inches, threat=board.threat, eps=eps),
            ]
            tables.append(Table(title, _table(board, own), threat=board.threat, eps=eps))
    yield Section("Training curves", blocks, order=5, details=tables)


def _in_words(curve: str, board: Board, checkpoints: Sequence[Checkpoint]) -> str:
    judged = [each for each in checkpoints if each.score.status == "ok"]
    if not judged:
        return f"No checkpoint of {curve} has an attacked figure here."
    last, best = checkpoints[-1], max(reversed(judged), key=lambda each: each.score.value)
    if not best.score.value:
        return f"No checkpoint of {curve} that has a figure withstands this budget."
    text = (
        f"The {board.measure} of {curve} is highest at {best.file}: "
        f"{best.score.text}{best.score.mark}, with {best.row.clean} clean."
    )
    if best is last:
        text += " That is the last checkpoint."
    elif last.score.status == "ok":
        fall = points(best.score.value - last.score.value)
        text += f" The last checkpoint, {last.file}, is {fall} points lower."
    if missing := len(checkpoints) - len(judged):
        text += f" There is no figure for {missing} of the {len(checkpoints)} checkpoints."
    if not (best.score.strong or best.score.exact):
        text += " No strong attack is behind that figure, so it may be far too high."
    if len(judged) > 1:
        text += " A peak that was picked on these images is likely lower on others."
    return text


def _steps(files: Sequence[str]) -> dict[float, str]:
    """Each file's place and name on the axis: a rising number in the names, or else their order."""
    numbers = [list(map(int, re.findall(r"\d{1,15}", file))) for file in files]
    for column in zip(*numbers, strict=False):
        if all(a < b for a, b in itertools.pairwise(column)):
            return {step: f"{step:,}" for step in column}
    return {place: file[-LONGEST_TICK:] for place, file in enumerate(files)}


def _sketch(board: Board, checkpoints: Sequence[Checkpoint]) -> Sketch:
    steps = _steps([each.file for each in checkpoints])
    plot = Plot(min(steps), max(steps), "checkpoint", "share of the images")
    plot.ticks(steps)

    def line(look: Look, shares: list[float], texts: list[str], dashes: Any) -> None:
        for is_known, group in itertools.groupby(zip(steps, shares, strict=True), _is_known):
            if is_known:
                plot.draw([plot.at(*each) for each in group], look.colour, 1.6, dashes=dashes)
        scale = 1 if len(steps) <= MOST_MARKERS else 0.4
        for each, text, *place in zip(checkpoints, texts, steps, shares, strict=True):
            if _is_known(place):
                marker = look.marker(*plot.at(*place), scale)
                plot.draw(marker, look.colour, tip=f"{each.file}: {text}")

    scores, entries = [each.score for each in checkpoints], [Entry("clean accuracy", CLEAN)]
    for is_judged, group in itertools.groupby(zip(steps, scores, strict=True), _is_judged):
        if is_judged:
            run = list(group)
            low, high = ([plot.at(x, getattr(s, end)) for x, s in run] for end in ("low", "high"))
            plot.draw(low + high[::-1], ROBUST.colour, opacity=BAND)
    rows = [each.row for each in checkpoints]
    line(CLEAN, [row.clean_accuracy for row in rows], [f"{row.clean} clean" for row in rows], ())
    if board.attacked:
        line(ROBUST, [s.value for s in scores], [s.bounds + s.mark for s in scores], ())
        entries.append(Entry(board.measure, ROBUST))
    if any(score.proved for score in scores):
        line(PROVED, [s.floor for s in scores], [s.bounds for s in scores], DOTTED)
        entries.append(Entry("at least (proved)", PROVED))
    plot.legend(entries)
    doubted = [each.file for each in checkpoints if each.score.doubts]
    plot.notes(
        "The band is the 95% sampling interval." * board.attacked,
        f"Doubted: {some(doubted)}." if doubted else "",
        "The floor is statistical." * any(score.statistical for score in scores),
    )
    return plot.sketch


def _is_known(place: Sequence[float]) -> bool:
    return not pd.isna(place[1])


def _is_judged(place: tuple[float, Score]) -> bool:
    return place[1].status == "ok"


def _table(board: Board, checkpoints: Sequence[Checkpoint]) -> pd.DataFrame:
    rows = [(file, row.clean, s.bounds + s.mark, s.interval) for file, row, s in checkpoints]
    return pd.DataFrame(rows, columns=["checkpoint", "clean", board.measure, "95% interval"])
