"""Examples of what the attacks did."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from harness import ImageGrid, Picture, Results, Section
from harness.reporting import WORST_CASE, ThreatTerms, Trial, threat_terms

MOST_PER_MODEL = 3
# With many models and threats each gets fewer examples, to keep the page small.
MOST_IN_ALL = 60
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


def gallery(results: Results) -> Iterator[Section]:
    """Clean image, perturbation and adversarial image."""
    broken = kept_successes(results)
    terms = threat_terms(results)
    broken = broken[broken["threat"].isin([name for name in terms if not terms[name].members])]
    groups = broken[broken["attack"] == WORST_CASE].groupby(["threat", "model"], sort=False)
    if not groups.ngroups:
        return
    count, grids = min(MOST_PER_MODEL, max(1, MOST_IN_ALL // groups.ngroups)), []
    for (threat, model), rows in groups:
        chosen = rows.drop_duplicates("position").head(count)
        examples = [_example(results, row, terms[threat]) for row in chosen.itertuples()]
        columns = "clean", "change", "adversarial"
        title = f"{model}, {threat}{terms[threat].aside}"
        grids.append(ImageGrid(title, columns, examples, threat=threat, model=model))
    text = (
        "The first images broken at the smallest budgets. The change is magnified to fill the "
        "range, with grey for none."
    )
    yield Section("Gallery", [text, *grids], order=80, follows_threat=True)


def _example(results: Results, row: Any, terms: ThreatTerms) -> list[Picture]:
    trial, names = results.trials[row.trial], results.class_names
    clean = results.clean_images()[row.position]
    adversarial = results.adversarial_images(trial)[row.position]
    change = adversarial - clean
    attack = trial.attack if trial.model == row.model else f"{trial.attack} on {trial.model}"
    caption = f"{attack}, {terms.budget(row.eps)}"
    if row.index in (parameters := parameters_of(results, trial)).index:
        values = parameters.loc[row.index].items()
        caption += ": " + ", ".join(f"{name}\u00a0{value:z.3g}" for name, value in values)
    return [
        Picture(clean, names[row.label]),
        Picture(0.5 + change / (2 * np.abs(change).max() or 1), caption),
        Picture(adversarial, NO_CLASS.get(row.prediction) or names[row.prediction]),
    ]
