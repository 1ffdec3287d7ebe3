"""What the section folds away: the scores at each budget, the maps, and the paper's figures."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from harness import Figure, ImageGrid, Picture, Table
from harness.reporting import Block, Paragraph, Trial, threat_terms
from harness_susceptibility import drawings
from harness_susceptibility.drawings import BASELINE_STYLES, MOST_CLASSES, grid_size
from harness_susceptibility.rows import PAIR, ModelRows, at

MOST_NAMES = 10
MOST_PAIRS = 5
MOST_KS = 6
EXAMPLES = 4
SHARES = {
    "top_k_accuracy": "overall",
    "top_k_accuracy_per_source": "per source class",
    "crossing_share": "past the forbidden distance",
}
HEADINGS = SHARES | {"cross_entropy": "cross-entropy"}
FORMATS = dict.fromkeys(SHARES.values(), ".1%") | {"cross-entropy": ".2f"}
TERMS = (
    "Top-k accuracy is the share of flips that land in a measure’s first k classes: the same for "
    "all images (overall), or each source class’s own. The oracle is the best choice in hindsight, "
    "which few flips flatter. Cross-entropy is a measure’s surprise at the flips, so lower is "
    "better. The forbidden distance is the mean distance between two classes, and displacement the "
    "mean distance that a flip covers. In a map, an arrow joins two classes within the forbidden "
    "distance, and is thicker where a flip is likelier. The top classes are orange."
)


def at_budget(rows: ModelRows, threat: str, eps: float) -> Iterator[Table]:
    where = f"{rows.model}, {threat_terms(rows.results)[threat].at(eps)}"
    ranking = at(rows.ranking, threat, eps)
    if len(top := ranking[ranking["in_top_k"] & (ranking["rank"] <= MOST_NAMES)]):
        guesses = top.groupby("measure", sort=False)["class_name"].agg(", ".join)
        yield Table(f"Predicted classes: {where}", guesses.rename("likeliest first").reset_index())
    if (flips := at(rows.flips, threat, eps)).empty:
        return
    scores, k = at(rows.scores, threat, eps), rows.scores["k"].iloc[0]
    scores = scores[(scores["k"] == k) & (scores["flips"] > 0)]
    shown = scores[["attack", "flips", "measure", *HEADINGS]].rename(columns=HEADINGS)
    yield Table(f"Top-{k} accuracy: {where}", shown, FORMATS)
    by_attack = flips.groupby("attack", sort=False)
    commonest = pd.concat(own.nlargest(MOST_PAIRS, "flips") for _, own in by_attack)
    headings = {"attack": "attack", "source_name": "from", "target_name": "to", "flips": "flips"}
    yield Table(f"Commonest flips: {where}", commonest[list(headings)].rename(columns=headings))


def over_budgets(rows: ModelRows) -> Iterator[Block]:
    if len(rows.names) > MOST_CLASSES:
        yield Paragraph(
            f"Each figure below shows {MOST_CLASSES} of the {len(rows.names):,} classes, and a map "
            f"at most {drawings.MOST_ARROWS} arrows from each. The CSV files have more."
        )
    yield from _maps(rows)
    flipped = rows.scores[rows.scores["flips"] > 0]
    for (threat, attack), scores in flipped.groupby(["threat", "attack"], sort=False):
        for block in _of_attack(rows, Trial(rows.model, threat, attack, None), scores):
            yield replace(block, threat=threat)


def _maps(rows: ModelRows) -> Iterator[Figure]:
    for (measure, threat), ranking in rows.ranking.groupby(["measure", "threat"], sort=False):
        edges = at(rows.edges[rows.edges["measure"] == measure], threat)
        title = f"Adversarial map: {measure} on {rows.model}"
        if threat:
            budgets, title = ranking["eps"].nunique(), f"{title}, mean over the budgets of {threat}"
            edges = _mean_pairs(edges, budgets)
            means = ranking.groupby("class")[["score", "rank"]].mean().reset_index()
            ranking = means.sort_values(["score", "rank"], ascending=[False, True]).assign(
                in_top_k=ranking["in_top_k"].to_numpy()[: len(means)]
            )
        draw = partial(drawings.adversarial_map, edges, ranking, rows.names)
        yield Figure(title, draw, (4.2, 3.1), threat=threat or None)
    for measure, points in rows.embeddings.groupby("measure", sort=False):
        ranking = rows.ranking[rows.ranking["measure"] == measure]
        draw = partial(drawings.embedding, points, ranking, rows.names)
        yield Figure(
            f"The embedding of {measure}, by the class that {rows.model} predicts", draw, (5.2, 4.0)
        )


def _mean_pairs(pairs: pd.DataFrame, budgets: int) -> pd.DataFrame:
    """Likeliest first. A pair that a budget does not list has no probability there."""
    pooled = pairs.groupby(list(PAIR)).agg({"probability": "sum", "distance": "mean"}).reset_index()
    pooled["probability"] /= budgets
    return pooled.sort_values("probability", ascending=False, kind="stable")


def _of_attack(rows: ModelRows, trial: Trial, scores: pd.DataFrame) -> Iterator[Block]:
    who, k = f"{trial.attack} on {trial.model} ({trial.threat})", scores["k"].iloc[0]
    main = scores[scores["k"] == k]
    if (budgets := main["eps"].nunique()) > 1:
        means = main.groupby("measure", sort=False)[list(HEADINGS)].mean().reset_index()
        title = f"Top-{k} accuracy, mean of the {budgets} budgets with flips: {who}"
        yield Table(title, means.rename(columns=HEADINGS), FORMATS)
    yield _flip_matrices(rows, trial, f"Observed and predicted flips, all budgets together: {who}")
    for figure in _curves(scores, main) if budgets > 1 else ():
        yield replace(figure, title=f"{figure.title}: {who}")
    yield from _recovered(rows, trial, who)


def _by(trial: Trial, rows: pd.DataFrame) -> pd.DataFrame:
    return rows[(rows["threat"] == trial.threat) & (rows["attack"] == trial.attack)]


def _flip_matrices(rows: ModelRows, trial: Trial, title: str) -> Figure:
    seen = _by(trial, rows.flips).groupby(list(PAIR))["flips"].sum().reset_index()
    from_source = seen.groupby("source")["flips"].transform("sum")
    pairs = {"observed": seen.assign(probability=seen["flips"] / from_source)}
    for measure, own in at(rows.distances, trial.threat).groupby("measure", sort=False):
        pairs[measure] = _mean_pairs(own, own["eps"].nunique(dropna=False))
    busiest = seen.sort_values("flips", ascending=False, kind="stable")[["target", "source"]]
    wanted = dict.fromkeys([*busiest.to_numpy().ravel(), *range(len(rows.names))])
    draw = partial(drawings.flip_matrices, pairs, sorted(list(wanted)[:MOST_CLASSES]), rows.names)
    return Figure(title, draw, grid_size(len(pairs), (3.3, 3.0)))


def _curves(scores: pd.DataFrame, main: pd.DataFrame) -> Iterator[Figure]:
    measured = main[~main["measure"].isin(BASELINE_STYLES)]
    if len(measured):
        size = grid_size(measured["measure"].nunique(), (2.9, 2.0))
        title = "Displacement and the forbidden distance"
        yield Figure(title, partial(drawings.displacement, measured), size)
    entropies = {
        "entropy of the guess (nats)": (main, "entropy"),
        "cross-entropy against the flips (nats)": (main, "cross_entropy"),
    }
    draw = partial(drawings.against_eps, entropies)
    yield Figure("Entropy against eps (chance is a uniform guess)", draw, (8.7, 3.2))
    ks = sorted(scores["k"].unique()[:MOST_KS])
    for column, words in list(SHARES.items())[:2]:
        panels = {f"k = {k}": (scores[scores["k"] == k], column) for k in ks}
        size = 8.7, grid_size(len(ks))[1] + 0.2
        yield Figure(f"Top-k accuracy, {words}", partial(drawings.against_eps, panels), size)


def _recovered(rows: ModelRows, trial: Trial, who: str) -> Iterator[Block]:
    """The paper's Figure 5."""
    results, images = rows.results, _by(trial, rows.recovered).drop_duplicates("index")
    yield Paragraph(f"Images fooled at one budget and correct at a larger, {who}: {len(images):,}.")
    kept = results.samples["index"][: results.record["data"]["kept_images"]].tolist()
    stories = [
        _story(rows, trial, kept.index(each["index"]), each)
        for _, each in images[images["index"].isin(kept)][:EXAMPLES].iterrows()
    ]
    if stories:
        yield ImageGrid(
            f"Fooled, then correct: {who}", ["clean", "fooled", "correct again"], stories
        )


def _story(rows: ModelRows, trial: Trial, place: int, image: Any) -> list[Picture]:
    terms = threat_terms(rows.results)[trial.threat]

    def attacked(eps: float, number: int) -> Picture:
        pixels = rows.results.adversarial_images(trial._replace(eps=eps))[place]
        return Picture(pixels, f"{rows.names[number]} at {terms.budget(eps)}")

    return [
        Picture(rows.results.clean_images()[place], rows.names[image["label"]]),
        attacked(image["eps"], image["prediction"]),
        attacked(image["correct_at"], image["label"]),
    ]
