"""Clean and robust accuracy over the checkpoints of a training run."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from harness import Figure, Results, Section, Table
from harness.reporting import Block, Board, Paragraph, Score, leaderboards, some
from harness_reports import curve_sentences
from harness_reports.plot import DOTTED, Entry, Plot
from harness_reports.sketch import Look, Sketch
from harness_reports.verdict import Place, verdict_at
from harness_reports.views import MOST_BUDGETS

BAND = 0.14
MOST_MARKERS = 30
CLEAN, ROBUST, PROVED = Look(6), Look(0), Look(2)


def training_curves(results: Results) -> Iterator[Section]:
    """Clean and robust accuracy over the checkpoints that a pattern in `weights` matches."""
    models = results.record["models"]
    if not any("curve" in facts for facts in models.values()):
        return
    blocks, details = list[Block](), list[Block]()
    for board in leaderboards(results, MOST_BUDGETS):
        runs = {row.model: row.curve for row in board.rows}
        for column, eps in enumerate(board.eps):
            curves = verdict_at(board, column, {}).curves
            for name in dict.fromkeys(runs[each] for each in models if runs.get(each)):
                curve = curves[name]
                scope: dict[str, Any] = {"threat": board.threat, "eps": eps, "model": name}
                own, at = sorted(curve.places, key=lambda each: each.row.step), board.terms.at(eps)
                table = Table(f"The checkpoints of {name}, {at}", _table(board, own), **scope)
                blocks.append(Paragraph(curve_sentences.summary(curve, board), **scope))
                if curve.last is None:  # A line would claim an order.
                    blocks.append(table)
                    continue
                sketch = _sketch(board, own)
                blocks.append(Figure(f"{name} over training, {at}", sketch, sketch.inches, **scope))
                details.append(table)
    yield Section("Training curves", blocks, order=5, details=details)


def _sketch(board: Board, every: Sequence[Place]) -> Sketch:
    checkpoints = [each for each in every if each.row.number is not None]
    unnumbered = [row.checkpoint for row, _ in every if row.number is None]
    steps = [row.number for row, _ in every if row.number is not None]
    plot = Plot(min(steps), max(steps), "checkpoint", "share of the images")
    plot.ticks({step: f"{step:,}" for step in steps})

    def line(look: Look, shares: list[float], texts: list[str], dashes: Any) -> None:
        for is_known, group in itertools.groupby(zip(steps, shares, strict=True), _is_known):
            if is_known:
                plot.draw([plot.at(*each) for each in group], look.colour, 1.6, dashes=dashes)
        scale = 1 if len(steps) <= MOST_MARKERS else 0.4
        for each, text, *place in zip(checkpoints, texts, steps, shares, strict=True):
            if _is_known(place):
                marker = look.marker(*plot.at(*place), scale)
                plot.draw(marker, look.colour, tip=f"{each.row.checkpoint}: {text}")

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
    doubted = [each.row.checkpoint for each in checkpoints if each.score.doubts]
    plot.notes(
        "The band is the 95% sampling interval." * board.attacked,
        f"Doubted: {some(doubted)}." if doubted else "",
        f"Not drawn, for lack of a number: {some(unnumbered)}." if unnumbered else "",
        "The floor is statistical." * any(score.statistical for score in scores),
    )
    return plot.sketch


def _is_known(place: Sequence[float]) -> bool:
    return not pd.isna(place[1])


def _is_judged(place: tuple[float, Score]) -> bool:
    return place[1].status == "ok"


def _table(board: Board, checkpoints: Sequence[Place]) -> pd.DataFrame:
    rows = [(row.checkpoint, row.clean, s.bounds + s.mark, s.interval) for row, s in checkpoints]
    return pd.DataFrame(rows, columns=["checkpoint", "clean", board.measure, "95% interval"])
