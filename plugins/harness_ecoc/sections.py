"""The paper's tables and figures, as sections of the report."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from harness import Figure, ImageGrid, Picture, Results, Section, Table
from harness.reporting import Trial

if TYPE_CHECKING:
    import matplotlib.figure

DISTORTION = {
    "attack": ("attack", ""),
    "success_rate": ("success", ".1%"),
    "success_rate_8bit": ("after 8 bits", ".1%"),
    "mean_psnr": ("PSNR (dB)", ".2f"),
    "median_l2": ("median L2", ".3f"),
    "bits_flipped": ("bits flipped", ".1f"),
    "bits_off_target": ("bits off target", ".1f"),
}
CONFIDENCE = {
    "attack": ("attack", ""),
    "success_rate": ("success", ".1%"),
    "true_before": ("true class, before", ".3f"),
    "true_after": ("true class, after", ".3f"),
    "target_before": ("target, before", ".3f"),
    "target_after": ("target, after", ".3f"),
    "auroc": ("detection AUROC", ".3f"),
}
PANELS_ACROSS = 3
Blocks = list[str | Table | Figure | ImageGrid]


def ecoc_sections(results: Results) -> Iterator[Section]:
    """Distortion, example images and confidence, where the `ecoc` analysis has run."""
    if "ecoc_attacks" not in results.tables:
        return
    distortion: Blocks = [
        "Success is at any distance, over the images classified correctly at the start. PSNR and "
        "bits are means over the successes. The figures show each attack's best setting."
    ]
    confidence: Blocks = [
        "Probabilities are means over the successes: by equation 2 for an ECOC model, and by the "
        "softmax for any other. The detector flags a low top probability. At an AUROC of 0.5 it "
        "is no better than chance, and below that the adversarial images are the more confident."
    ]
    groups = results.tables["ecoc_attacks"].groupby(["model", "threat"], sort=False)
    for (model, threat), attacks in groups:
        title, drawn = f"{model}, {threat}", list(attacks[attacks["drawn"]]["attack"])
        rows_of = partial(_rows, results, model, threat)
        about: Callable[[Any], Any] = partial(replace, model=model, threat=threat)
        distortion.append(about(_table(title, attacks, DISTORTION)))
        if len(examples := rows_of("ecoc_examples")):
            curves = partial(_draw_curves, rows_of("ecoc_psnr"), drawn)
            distortion.append(about(Figure(f"Success against PSNR: {title}", curves)))
            distortion.append(about(_side_by_side(results, title, examples, drawn)))
        probabilities = rows_of("ecoc_probabilities")
        confidence.append(about(_table(title, probabilities, CONFIDENCE)))
        shown = probabilities[attacks["drawn"] | (attacks["confidence"].fillna(0) > 0)]
        size = (2.9 * min(len(shown), PANELS_ACROSS), 2.2 * math.ceil(len(shown) / PANELS_ACROSS))
        histograms = partial(_draw_histograms, rows_of("ecoc_histogram"), shown)
        confidence.append(about(Figure(f"Top probability: {title}", histograms, size)))
    yield Section("Success and distortion", distortion, order=40)
    yield Section("Confidence and detection", confidence, order=41)


def _rows(results: Results, model: str, threat: str, table: str) -> pd.DataFrame:
    rows = results.tables.get(table, pd.DataFrame(columns=["model", "threat"]))
    return rows[(rows["model"] == model) & (rows["threat"] == threat)]


def _table(title: str, rows: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> Table:
    shown = rows[list(columns)].dropna(axis=1, how="all")
    headings = {name: heading for name, (heading, _) in columns.items()}
    formats = dict(columns[name] for name in shown if columns[name][1])
    return Table(title, shown.rename(columns=headings), formats)


def _side_by_side(
    results: Results, title: str, examples: pd.DataFrame, attacks: list[str]
) -> ImageGrid:
    names, grid = results.class_names, []
    for position, rows in examples.groupby("position"):
        pictures = {
            row.attack: Picture(
                results.adversarial_images(Trial(row.model, row.threat, row.attack, None))[
                    position
                ],
                f"{names[row.reached]}, {row.psnr:.1f} dB",
            )
            for row in rows.itertuples()
        }
        clean = Picture(results.clean_images()[position], names[rows["label"].iloc[0]])
        grid.append([clean, *map(pictures.get, attacks)])
    return ImageGrid(f"Side by side: {title}", ["clean", *attacks], grid)


def _draw_curves(
    curves: pd.DataFrame, attacks: list[str], figure: "matplotlib.figure.Figure"
) -> None:
    axes, lines = figure.subplots(), []
    for attack in attacks:
        own = curves[curves["attack"] == attack].set_index("psnr_at_least")["success_rate"]
        whole = own.reindex(sorted(set(curves["psnr_at_least"]))).bfill().fillna(0)
        lines += axes.plot(whole.index, 100 * whole, clip_on=False)
    axes.set(xlabel="PSNR at least (dB)", ylabel="success (%)", ylim=(0, 100))
    figure.legend(lines, attacks, loc="outside upper center", ncols=2)


def _draw_histograms(
    counts: pd.DataFrame, shown: pd.DataFrame, figure: "matplotlib.figure.Figure"
) -> None:
    across = min(len(shown), PANELS_ACROSS)
    for place, row in enumerate(shown.itertuples(), 1):
        axes = figure.add_subplot(math.ceil(len(shown) / across), across, place)
        own = counts[counts["attack"] == row.attack]
        for kind in ("clean", "adversarial"):
            axes.stairs(own[kind], [*own["low"], 1], fill=True, alpha=0.55, label=kind)
        detection = f"AUROC {row.auroc:.3f}" if pd.notna(row.auroc) else "no success"
        axes.set_title(f"{row.attack}\n{detection}", fontsize=8)
        axes.set(xlabel="top probability", ylabel="images", xlim=(0, 1))
    figure.axes[0].legend(loc="upper left")
