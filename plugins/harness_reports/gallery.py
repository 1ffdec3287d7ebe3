"""Examples of what the attacks did."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from harness import WORST_CASE, ImageGrid, Picture, Results, Section, eps_text

EXAMPLES = 3


def gallery(results: Results) -> Iterator[Section]:
    """Clean image, perturbation and adversarial image."""
    samples, count = results.samples, results.record["data"]["samples"]
    kept = np.arange(len(samples)) % count < results.record["data"]["kept_images"]
    broken = samples[kept & samples["success"] & (samples["attack"] == WORST_CASE)]
    grids = []
    for (threat, model), rows in broken.groupby(["threat", "model"], sort=False):
        chosen = rows.drop_duplicates("index").head(EXAMPLES)
        examples = [_example(results, row, row.Index % count) for row in chosen.itertuples()]
        grids.append(ImageGrid(f"{model}, {threat}", ("clean", "change", "adversarial"), examples))
    text = (
        "The first images broken at the smallest budgets. The change is magnified to fill the "
        "range, with grey for none."
    )
    yield Section("Gallery", [text, *grids] if grids else ["No kept image was broken."], order=80)


def _example(results: Results, row: Any, position: int) -> list[Picture]:
    trial, names = results.trials[row.trial], results.class_names
    clean = results.clean_images()[position]
    adversarial = results.adversarial_images(trial)[position]
    change = adversarial - clean
    return [
        Picture(clean, names[row.label]),
        Picture(
            0.5 + change / (2 * np.abs(change).max() or 1),
            f"{trial.attack}, eps {eps_text(row.eps)}",
        ),
        Picture(adversarial, names[row.prediction] if row.prediction >= 0 else "NaN"),
    ]
