"""The report's section: the answer under each threat, above the paper's tables and figures."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from harness import Figure, ImageGrid, Picture, Results, Section, Table
from harness.reporting import (
    Block,
    Paragraph,
    Score,
    ThreatTerms,
    Trial,
    measure_name,
    threat_terms,
)
from harness_ecoc.answer import Answer, Attempt
from harness_reports.api import bar_chart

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
TERMS = (
    "A model with an error-correcting output code (ECOC) predicts a string of bits and picks the "
    "class whose codeword is nearest, so an attack has to change several bits at once. These "
    "attacks seek the smallest change that breaks each correctly classified image, whatever the "
    "budget. L2 is the length of that change, and its median is ∞ if half of the images or more "
    "held. A stronger attack may need less.",
    "The detector flags an image whose top probability is low. Its AUROC is the chance that a "
    "broken image is less confident than a clean one: 1 is perfect, and 0.5 is a coin toss.",
)
MORE_TERMS = (
    "PSNR is the size of the change in decibels, where higher is less visible. “After 8 bits” is "
    "the success that is left once the images are saved. Bits are flipped against the clean image, "
    "and off target against the codeword of the class aimed at or reached. These figures and the "
    "probabilities are means over the successes. An ECOC model’s probabilities are its positive "
    "correlations with the codewords, scaled to sum to 1, and any other’s are the softmax. The "
    "figures show each attack’s best setting."
)


def ecoc_sections(results: Results) -> Iterator[Section]:
    """Whether an output code stops the minimal attacks, where the `ecoc` analysis has run."""
    if "ecoc_attacks" not in results.tables:
        return
    terms, opening = threat_terms(results), list[Block]()
    for threat in dict.fromkeys(each.threat for each in results.trials if each.eps is None):
        answer, where = Answer(list(_attempts(results, threat))), threat + terms[threat].aside
        chart = bar_chart(f"Median L2 of the change that breaks an image, {where}", answer.bars())
        opening += [
            Paragraph(" ".join(answer.sentences(where)), threat=threat),
            *_within_budgets(results, terms[threat], answer.lead),
            replace(chart, threat=threat),
        ]
    details = [
        replace(block, model=model, threat=threat)
        for model, threat in results["ecoc_attacks"][["model", "threat"]]
        .drop_duplicates()
        .to_numpy()
        for block in _details(results, model, threat)
    ]
    yield Section(
        "Output codes (ECOC)",
        [*opening, *TERMS],
        order=40,
        follows_threat=True,
        details=[MORE_TERMS, *details],
    )


def _within_budgets(results: Results, terms: ThreatTerms, lead: Attempt | None) -> Iterator[Block]:
    """The answer ignores the budget, so it would seem to contradict the leaderboard."""
    rows = results.headline
    for row in rows[rows["threat"] == terms.name].itertuples():
        if lead and row.model == lead.model and (score := Score.of(row)).status == "ok":
            text = (
                f"The leaderboard counts only changes within {terms.size(row.eps)}. There the "
                f"figure of {row.model} is {score.text}{score.mark} ({measure_name(row.targeted)})."
            )
            yield Paragraph(text, threat=terms.name, eps=row.eps)


def _attempts(results: Results, threat: str) -> Iterator[Attempt]:
    """Every minimal attack that was tried under the threat, on every model."""
    minimal = {each.attack for each in results.trials if each.threat == threat and each.eps is None}
    summary, attacks = results.summary, results["ecoc_attacks"]
    summary = summary[(summary["threat"] == threat) & summary["attack"].isin(minimal)]
    measured = attacks.assign(auroc=results["ecoc_probabilities"]["auroc"])
    figures = {
        (row.model, row.attack): row for row in measured.itertuples() if row.threat == threat
    }
    # An older run shows a code only by the bits that were flipped.
    with_bits = attacks[attacks["bits_flipped"].notna()]
    coded = set(results.tables.get("_ecoc_coded", with_bits)["model"])
    for row in summary[summary["eps"] == summary["eps"].max()].itertuples():
        attempt = Attempt(row.model, row.attack, row.model in coded, doubted=row.doubted)
        if (found := figures.get((row.model, row.attack))) is None:
            yield replace(attempt, missing="gave no figure" if row.status == "ok" else row.status)
        else:
            yield replace(
                attempt,
                drawn=found.drawn,
                confident=pd.notna(found.confidence) and found.confidence > 0,
                images=found.images,
                success=found.success_rate,
                median_l2=found.median_l2,
                auroc=found.auroc,
            )


def _details(results: Results, model: str, threat: str) -> Iterator[Block]:
    title, rows_of = f"{model}, {threat}", partial(_rows, results, model, threat)
    attacks, probabilities = rows_of("ecoc_attacks"), rows_of("ecoc_probabilities")
    drawn = list(attacks[attacks["drawn"]]["attack"])
    yield _table(f"Success and distortion: {title}", attacks, DISTORTION)
    if len(examples := rows_of("ecoc_examples")):
        curves = partial(_draw_curves, rows_of("ecoc_psnr"), drawn)
        yield Figure(f"Success against PSNR: {title}", curves)
        yield _side_by_side(results, title, examples, drawn)
    yield _table(f"Confidence and detection: {title}", probabilities, CONFIDENCE)
    shown = probabilities[attacks["drawn"] | (attacks["confidence"].fillna(0) > 0)]
    size = (2.9 * min(len(shown), PANELS_ACROSS), 2.2 * math.ceil(len(shown) / PANELS_ACROSS))
    histograms = partial(_draw_histograms, rows_of("ecoc_histogram"), shown)
    yield Figure(f"Top probability: {title}", histograms, size)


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
