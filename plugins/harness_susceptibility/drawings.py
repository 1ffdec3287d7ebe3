"""The report's figures. Each shows a bounded number of classes, however many there are."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CLASSES = 16
MOST_ARROWS = 3
ACCENT, QUIET, INK = "#d55e00", "#d0d5dd", "#475467"
BASELINE_STYLES = {
    "chance": {"color": "#98a2b3", "linestyle": ":"},
    "oracle": {"color": "black", "linestyle": "--"},
}
PANEL = (2.9, 2.6)
MOST_ACROSS = 3


def grid_size(panels: int, panel: tuple[float, float] = PANEL) -> tuple[float, float]:
    across = min(panels, MOST_ACROSS)
    return across * panel[0], -(-panels // across) * panel[1] + 0.3


def _panels(figure: "Figure", titles: Sequence[str]) -> list[Any]:
    across = min(len(titles), MOST_ACROSS)
    down = -(-len(titles) // across)
    return [figure.add_subplot(down, across, n, title=title) for n, title in enumerate(titles, 1)]


def _short(name: str) -> str:
    return name if len(name) <= 16 else f"{name[:7]}…{name[-8:]}"


def adversarial_map(
    edges: pd.DataFrame, ranking: pd.DataFrame, names: Sequence[str], figure: "Figure"
) -> None:
    """The top classes and the sources nearest to them, on a ring."""
    top = list(ranking.loc[ranking["in_top_k"], "class"])
    inbound = edges[edges["target"].isin(top)].sort_values("distance", kind="stable")
    turns = inbound.groupby("target").cumcount().sort_values(kind="stable")
    wanted = dict.fromkeys([*top, *inbound.loc[turns.index, "source"], *ranking["class"]])
    shown = sorted(list(wanted)[:MOST_CLASSES])
    edges = edges[edges["source"].isin(shown) & edges["target"].isin(shown)]
    if len(names) > MOST_CLASSES:
        edges = edges.groupby("source").head(MOST_ARROWS)
    angles = np.pi / 2 - np.linspace(0, 2 * np.pi, len(shown), endpoint=False)
    places = dict(zip(shown, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))
    axes = figure.add_subplot(xlim=(-1.8, 1.8), ylim=(-1.3, 1.3), aspect=1)
    axes.set_axis_off()
    strongest = edges["probability"].max() or 1
    for edge in edges.itertuples():
        strength = edge.probability / strongest
        arrow = {
            "arrowstyle": "-|>",
            "connectionstyle": "arc3,rad=0.12",
            "shrinkA": 7,
            "shrinkB": 7,
        }
        arrow |= {"color": ACCENT if edge.target in top else INK, "alpha": 0.25 + 0.6 * strength}
        arrow |= {"linewidth": 0.3 + 1.7 * strength}
        axes.annotate("", places[edge.target], places[edge.source], arrowprops=arrow)
    for number, (x, y) in places.items():
        axes.plot(x, y, "o", markersize=10, color=ACCENT if number in top else QUIET)
        side = "center" if abs(x) < 0.1 else "left" if x > 0 else "right"
        label = textwrap.fill(textwrap.shorten(names[number], 28, placeholder="…"), 14)
        axes.text(1.13 * x, 1.17 * y, label, ha=side, va="center", fontsize=8)


def flip_matrices(
    pairs: Mapping[str, pd.DataFrame], shown: Sequence[int], names: Sequence[str], figure: "Figure"
) -> None:
    """Each table's `probability` of a target given a source, on one colour scale."""
    labels, ticks = [_short(names[number]) for number in shown], range(len(shown))
    matrices = [
        rows.pivot(index="source", columns="target", values="probability")
        .reindex(index=shown, columns=shown)
        .fillna(0)
        for rows in pairs.values()
    ]
    highest = max(each.to_numpy().max() for each in matrices) or 1
    panels = _panels(figure, list(pairs))
    for axes, matrix in zip(panels, matrices, strict=True):
        image = axes.imshow(matrix, cmap="Blues", vmin=0, vmax=highest, interpolation="none")
        axes.set_xticks(ticks, labels, rotation=90, fontsize=7)
        axes.set_yticks(ticks, labels, fontsize=7)
    figure.supxlabel("lands in", fontsize=9)
    figure.supylabel("source class", fontsize=9)
    figure.colorbar(image, ax=panels, shrink=0.5, label="share of the source's flips")


def embedding(
    points: pd.DataFrame, ranking: pd.DataFrame, names: Sequence[str], figure: "Figure"
) -> None:
    """The most susceptible classes are coloured and named."""
    from matplotlib import colormaps

    axes = figure.add_subplot(aspect=1)
    axes.set_axis_off()
    dots: dict[str, Any] = {"s": 4, "linewidths": 0, "rasterized": True}
    axes.scatter(points["x"], points["y"], color=QUIET, **dots)
    named = list(ranking["class"][:10])
    handles = [
        axes.scatter(
            *points.loc[points["class"] == number, ["x", "y"]].to_numpy().T,
            **dots,
            color=colormaps["tab10"](place),
        )
        for place, number in enumerate(named)
    ]
    labels = [_short(names[number]) for number in named]
    figure.legend(handles, labels, loc="outside right center", markerscale=3)


def displacement(rows: pd.DataFrame, figure: "Figure") -> None:
    """The paper's Figure 2, a panel for each measure."""
    measures = dict(list(rows.groupby("measure", sort=False)))
    for axes, own in zip(_panels(figure, list(measures)), measures.values(), strict=True):
        axes.plot(own["eps"], own["displacement"], ".-", label="displacement")
        axes.plot(own["eps"], own["forbidden_distance"], "_--", label="forbidden distance")
        axes.set(xlabel="eps", ylim=(0, 1.1 * axes.get_ylim()[1]))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)


def against_eps(panels: Mapping[str, tuple[pd.DataFrame, str]], figure: "Figure") -> None:
    """The paper's Figures 3 and 4: in each panel, one column with a line for each measure."""
    for axes, (rows, column) in zip(_panels(figure, list(panels)), panels.values(), strict=True):
        measures = dict(list(rows.groupby("measure", sort=False)))
        lines = [
            axes.plot(
                own["eps"],
                own[column],
                ".-" if name not in BASELINE_STYLES else ".",
                markersize=3,
                **BASELINE_STYLES.get(name, {}),
            )[0]
            for name, own in measures.items()
        ]
        axes.set(xlabel="eps", ylim=(0, 1.02 if "accuracy" in column else None))
    figure.legend(lines, list(measures), loc="outside upper center", ncols=4)
