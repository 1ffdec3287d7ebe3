"""recipes.csv: each recipe's figures over its seeds."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from harness.records.schemas import RECIPE_COLUMNS
from harness.tables.seeds import recipe_interval

PLACE = ["threat", "attack", "eps"]
STATUSES = ["failed", "skipped", "ok"]


def recipe_of(models: Mapping[str, Any]) -> dict[str, str]:
    """For each model that is a seed. `models` is as in run.json."""
    return {name: each["recipe"] for name, each in models.items() if "recipe" in each}


def recipes_tables(
    summary: pd.DataFrame, samples: pd.DataFrame, models: Mapping[str, Any]
) -> dict[str, pd.DataFrame]:
    if not (recipes := recipe_of(models)):
        return {}
    by_seed = samples.groupby([samples["model"].map(recipes), *PLACE], sort=False)["robust"]
    scores = {key: each.to_numpy() for key, each in by_seed}
    rows = []
    for key, seeds in summary.groupby([summary["model"].map(recipes), *PLACE], sort=False):
        row = dict(zip(["recipe", *PLACE], key, strict=True)) | _figures(seeds)
        if row["status"] == "ok":
            row["ci_low"], row["ci_high"] = recipe_interval(scores[key].reshape(len(seeds), -1))
        rows.append(row)
    return {"recipes": pd.DataFrame(rows, columns=RECIPE_COLUMNS)}


def _figures(seeds: pd.DataFrame) -> dict[str, Any]:
    """Without one seed's figure there is no mean, since the rest may be the lucky ones."""
    status = min(seeds["status"], key=STATUSES.index)
    doubts = (code for each in seeds["doubts"] for code in each.split(", ") if code)
    figures = {name: seeds[name].iloc[0] for name in ("samples", "targeted", "measure")}
    for prefix in ("", "clean_", "certified_"):
        values = seeds[f"{prefix or 'robust_'}accuracy"]
        figures[f"{prefix}mean"] = values.mean(skipna=False)
        figures[f"{prefix}sd"] = values.std(skipna=False)
    if status == "failed":
        known = seeds["robust_accuracy"].fillna(seeds["upper_bound"])
        figures["upper_bound"] = known.mean(skipna=False)
    return figures | {
        "status": status,
        "seeds": len(seeds),
        "certified_alpha": seeds["certified_alpha"].max(skipna=False),
        "clean_rejected": seeds["clean_rejected"].mean(skipna=False),
        "strong": seeds["strong"].all(),
        "doubted": status == "ok" and seeds["doubted"].any(),
        "doubts": ", ".join(dict.fromkeys(doubts)) * (status == "ok"),
    }
