"""Robust accuracy against eps."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from harness import Figure, Results, Section, eps_text, leaderboards

if TYPE_CHECKING:
    import matplotlib.figure

MARKERS = "osD^vP<X>"


def curves(results: Results) -> Iterator[Section]:
    """Worst-case robust accuracy against eps, with 95% bands."""
    rows, models = results.headline, list(results.record["models"])
    figures = [
        Figure(board.title, partial(_draw, rows[rows["threat"] == board.threat], models))
        for board in leaderboards(results)
    ]
    text = "Bands are 95% intervals. The point at 0 is the clean accuracy."
    yield Section("Accuracy against budget", [text, *figures], order=10)


def _draw(rows: pd.DataFrame, models: list[str], figure: "matplotlib.figure.Figure") -> None:
    axes, lines = figure.subplots(), []
    for place, model in enumerate(models):
        own = rows[rows["model"] == model]
        (line,) = axes.plot(
            [0, *own["eps"]],
            100 * pd.concat([own["clean_accuracy"][:1], own["robust_accuracy"]]),
            marker=MARKERS[place % len(MARKERS)],
            markersize=4,
            clip_on=False,
        )
        band = own["eps"], 100 * own["ci_low"], 100 * own["ci_high"]
        axes.fill_between(*band, color=line.get_color(), alpha=0.15, linewidth=0)
        lines.append(line)
    budgets = sorted({0.0, *rows["eps"]})
    if len(budgets) <= 7:
        axes.set_xticks(budgets, [eps_text(eps) for eps in budgets])
    measure = "resisted target" if rows["targeted"].iloc[0] else "robust accuracy"
    axes.set(xlabel="eps", ylabel=f"{measure} (%)", ylim=(0, 100), xlim=(0, None))
    axes.grid(axis="y", color="#eaecf0")
    figure.legend(lines, models, loc="outside upper center", ncols=3)
