"""Examples of what the attacks did."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from harness import ImageGrid, Picture, Results, Section
from harness.reporting import (
    WORST_CASE,
    Block,
    Lineage,
    Paragraph,
    ThreatTerms,
    Trial,
    leaderboards,
    percent,
    some,
)
from harness_reports.views import MOST_BUDGETS

MOST_PER_MODEL = 3
# With many models and budgets each gets fewer examples, to keep the page small.
MOST_SMALL, MOST_LARGE = 150, 60
SMALL_VALUES = 3 * 32 * 32
COLUMNS = "clean", "change", "adversarial"
NO_CLASS = {-1: "NaN", -2: "rejected"}


def kept_successes(results: Results) -> pd.DataFrame:
    """The rows of `samples` whose adversarial image was kept, each with that image's `position`."""
    rows = np.flatnonzero(results.samples["success"])
    positions = rows % results.record["data"]["samples"]
    kept = positions < results.record["data"]["kept_images"]
    return results.samples.iloc[rows[kept]].assign(position=positions[kept])


def parameters_of(results: Results, trial: Trial) -> pd.DataFrame:
    """By `index`, those of the transformations with which a trial broke images. Else empty."""
    table = results.tables.get("parameters")
    if table is None:
        return pd.DataFrame()
    is_own = (table[["model", "threat", "attack"]] == list(trial[:3])).all(axis=1)
    if trial.eps is not None:
        is_own &= table["eps"] == trial.eps
    own = table[is_own].drop(columns=list(Trial._fields)).set_index("index")
    return own.dropna(axis=1, how="all")


def class_names(results: Results) -> dict[int, str]:
    """By the numbers in `samples`. Classes that share a name are told apart by their number."""
    counts = Counter(results.class_names)
    return NO_CLASS | {
        number: name if counts[name] == 1 else f"{name} ({number})"
        for number, name in enumerate(results.class_names)
    }


def in_words(parameters: "pd.Series[float]") -> str:
    return ", ".join(f"{name}\u00a0{value:z.3g}" for name, value in parameters.items())


def gallery(results: Results) -> Iterator[Section]:
    """Clean image, perturbation and adversarial image."""
    plain = _plain_successes(results)
    groups = dict(iter(plain.groupby(["threat", "eps", "model"])))
    boards = [each for each in leaderboards(results, MOST_BUDGETS) if not each.terms.members]
    places = [(board, eps) for board in boards for eps in board.eps]
    if not groups:
        return
    most = MOST_SMALL if np.prod(results.record["data"]["shape"]) <= SMALL_VALUES else MOST_LARGE
    room, names, blocks = max(1, most // len(places)), class_names(results), list[Block]()
    lineage = Lineage(results)
    featured = lineage.featured()
    for board, eps in places:
        terms = board.terms
        broken = {model for *place, model in groups if place == [terms.name, eps]}
        models = list(lineage.examples(featured[terms.name, eps], broken).values())
        shown = [model for model in models if model in broken][:room]
        for model in shown:
            rows = groups[terms.name, eps, model].head(min(MOST_PER_MODEL, room // len(shown)))
            examples = [_example(results, row, terms, names) for row in rows.itertuples()]
            title = f"{model}, {terms.at(eps)}"
            blocks.append(
                ImageGrid(title, COLUMNS, examples, threat=terms.name, eps=eps, model=model)
            )
        if others := [model for model in models if model not in shown]:
            text = f"No example here for {some(others)}: look under Images."
            blocks.append(Paragraph(text, threat=terms.name, eps=eps))
    text = (
        "The first images that were broken at this budget. The change is magnified to fill the "
        "range, with grey for none."
    )
    if len(lineage.members) < len(results.record["models"]):
        text += " A recipe is shown by one seed, and a training run by one checkpoint."
    yield Section("Gallery", [text, *blocks], order=80, follows_threat=True)


def _plain_successes(results: Results) -> pd.DataFrame:
    """Those that a pair of classes can show.

    A random model's success is picked on other draws than those that score it, and its commonest
    class may stay the right one.
    """
    rows = kept_successes(results)
    return rows[
        (rows["attack"] == WORST_CASE)
        & (rows["robust"] < 0.5)
        & (rows["clean_prediction"] == rows["label"])
        & (rows["prediction"] != rows["label"])
    ]


def _example(
    results: Results, row: Any, terms: ThreatTerms, names: Mapping[int, str]
) -> list[Picture]:
    trial = results.trials[row.trial]
    clean = results.clean_images()[row.position]
    adversarial = results.adversarial_images(trial)[row.position]
    change = adversarial - clean
    attack = trial.attack if trial.model == row.model else f"{trial.attack} on {trial.model}"
    caption = f"{attack}, {terms.budget(trial.eps or row.eps)}"
    if row.index in (parameters := parameters_of(results, trial)).index:
        caption += f": {in_words(parameters.loc[row.index])}"
    draws = f" (fooled in {percent(1 - row.robust, 0)} of draws)" if row.robust else ""
    return [
        Picture(clean, f"{names[row.label]} (image {row.index})"),
        Picture(0.5 + change / (2 * np.abs(change).max() or 1), caption),
        Picture(adversarial, names[row.prediction] + draws),
    ]
