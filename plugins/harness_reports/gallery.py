"""Examples of what the attacks did."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from harness import ImageGrid, Picture, Results, Section
from harness.reporting import WORST_CASE, eps_text

MOST_PER_MODEL = 3
# With many models and threats each gets fewer examples, to keep the page small.
MOST_IN_ALL = 60


def kept_successes(results: Results) -> pd.DataFrame:
    """The rows of `samples` whose adversarial image was kept, each with that image's `position`."""
    rows = np.flatnonzero(results.samples["success"])
    positions = rows % results.record["data"]["samples"]
    kept = positions < results.record["data"]["kept_images"]
    return results.samples.iloc[rows[kept]].assign(position=positions[kept])


def gallery(results: Results) -> Iterator[Section]:
    """Clean image, perturbation and adversarial image."""
    broken = kept_successes(results)
    unions = [name for name, each in results.record["threats"].items() if each["of"]]
    broken = broken[~broken["threat"].isin(unions)]
    groups = broken[broken["attack"] == WORST_CASE].groupby(["threat", "model"], sort=False)
    if not groups.ngroups:
        return
    count, grids = min(MOST_PER_MODEL, max(1, MOST_IN_ALL // groups.ngroups)), []
    for (threat, model), rows in groups:
        chosen = rows.drop_duplicates("position").head(count)
        examples = [_example(results, row) for row in chosen.itertuples()]
        columns = "clean", "change", "adversarial"
        grids.append(ImageGrid(f"{model}, {threat}", columns, examples, threat=threat, model=model))
    text = (
        "The first images broken at the smallest budgets. The change is magnified to fill the "
        "range, with grey for none."
    )
    yield Section("Gallery", [text, *grids], order=80)


def _example(results: Results, row: Any) -> list[Picture]:
    trial, names = results.trials[row.trial], results.class_names
    clean = results.clean_images()[row.position]
    adversarial = results.adversarial_images(trial)[row.position]
    change = adversarial - clean
    attack = trial.attack if trial.model == row.model else f"{trial.attack} on {trial.model}"
    return [
        Picture(clean, names[row.label]),
        Picture(0.5 + change / (2 * np.abs(change).max() or 1), f"{attack}, {eps_text(row.eps)}"),
        Picture(adversarial, names[row.prediction] if row.prediction >= 0 else "NaN"),
    ]
