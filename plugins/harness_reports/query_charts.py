"""Robust accuracy against the queries that the attacker has spent."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness import Figure, Results, Section
from harness.reporting import WORST_CASE, Board, Score, leaderboards, percent
from harness_reports.plot import DOTTED, Entry, Plot, looks
from harness_reports.sketch import Look, Sketch
from harness_reports.views import MOST_BUDGETS

MOST_STEPS = 120


class Backdrop(Look):
    """For a worst case that attacks' curves lie upon."""

    @property
    def colour(self) -> str:
        return "#b3bbc8"


class Curve(NamedTuple):
    """`images` are rows of `samples`. A worst case has its `score`."""

    entry: Entry
    images: pd.DataFrame
    score: Score | None = None


def query_charts(results: Results) -> Iterator[Section]:
    """Robust accuracy against queries, under each threat that limits them."""
    limited = [board for board in leaderboards(results, MOST_BUDGETS) if board.terms.queries]
    figures = [each for board in limited for each in _figures(results, board)]
    if figures:
        text = (
            "What is left of the accuracy once the attacker has spent so many queries on each "
            "image. Each attack has the whole limit to itself, and the worst case takes the "
            "quickest success on each image. A curve that still falls at its end would fall "
            "further with more queries."
        )
        yield Section("Queries", [text, *figures], order=15, follows_threat=True)


def accuracy_within(images: pd.DataFrame, queries: NDArray[np.int64]) -> NDArray[np.float64]:
    """The mean score after each of these rising counts, of which the last is the limit."""
    spent = images["queries"].fillna(queries[-1]).to_numpy(np.int64)
    losses = (images["clean_correct"] - images["robust"]).to_numpy()
    lost = np.bincount(np.searchsorted(queries, spent), losses, len(queries)).cumsum()
    return np.asarray((images["clean_correct"].sum() - lost) / len(images))


def _figures(results: Results, board: Board) -> Iterator[Figure]:
    """At each budget one of all models, then one for each model that several attacks met."""
    styles, terms = looks(results), board.terms
    # Their looks follow the models', so that no attack is taken for a model.
    attacks = {name: Look(at) for at, name in enumerate(results.record["attacks"], len(styles))}
    rows = results.samples[results.samples["threat"] == board.threat]
    blocks = dict(iter(rows.groupby(["eps", "model", "attack"])))
    for place, eps in enumerate(board.eps):
        worst = {
            row.model: Curve(Entry(row.model, styles[row.model], s.mark, row.model), images, s)
            for row, s in ((row, row.scores[place]) for row in board.rows)
            if (images := blocks.get((eps, row.model, WORST_CASE))) is not None
        }
        if worst:
            sketch = _sketch(board, eps, "Worst case", list(worst.values()))
            title = f"{board.measure.capitalize()} against queries, {terms.at(eps)}"
            yield Figure(title, sketch, sketch.inches, threat=terms.name, eps=eps)
        for model in (row.model for row in board.rows):
            own = {name: blocks[key] for name in attacks if (key := (eps, model, name)) in blocks}
            # One attack alone is the worst case, unless another failed.
            if len(own) > (model in worst):
                sketch = _sketch(board, eps, model, _of_model(worst.get(model), own, attacks))
                title = f"Each attack on {model}, {terms.at(eps)}"
                yield Figure(title, sketch, sketch.inches, threat=terms.name, eps=eps, model=model)


def _of_model(
    worst: Curve | None, own: Mapping[str, pd.DataFrame], styles: Mapping[str, Look]
) -> list[Curve]:
    curves = [Curve(Entry(name, styles[name]), images) for name, images in own.items()]
    if worst:
        curves.append(worst._replace(entry=Entry("worst case", Backdrop(0), worst.entry.mark)))
    return curves


def _sketch(board: Board, eps: float, subject: str, curves: Sequence[Curve]) -> Sketch:
    limit = board.terms.queries or 1
    queries = np.unique(np.geomspace(1, limit, MOST_STEPS).round().astype(np.int64))
    end = math.log10(limit)
    plot = Plot(0, end, "queries per image (log scale)", board.measure)
    plot.ticks({math.log10(n): f"{n:,}" for n in (*(10**n for n in range(int(end) + 1)), limit)})
    for (name, look, mark, model), images, score in reversed(curves):
        shares = accuracy_within(images, queries)
        points = [plot.at(0, shares[0])]
        for at in np.flatnonzero(np.diff(shares)) + 1:
            points += [plot.at(math.log10(queries[at]), share) for share in shares[at - 1 : at + 1]]
        points.append(plot.at(end, shares[-1]))
        width = 5 if isinstance(look, Backdrop) else 1.4
        plot.draw(points, look.colour, width, dashes=look.dashes, model=model)
        tip = f"{name}: {score.bounds if score else percent(shares[-1])}{mark}"
        plot.draw(look.marker(*points[-1]), look.colour, model=model, tip=tip)
        if score and score.proved:
            floor = [plot.at(0, score.floor), plot.at(end, score.floor)]
            plot.draw(floor, look.colour, 1.2, dashes=DOTTED, model=model)
            plot.floor_marker(floor[-1], look, model, tip)
    plot.legend(each.entry for each in curves)
    plot.notes(f"{subject}, {board.terms.at(eps)}.")
    if any(each.score and each.score.proved for each in curves):
        plot.notes("Dotted: at least (proved), against any attacker.", board.statistical_note)
    return plot.sketch
