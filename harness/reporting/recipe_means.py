"""A run as its leaderboards show it: each recipe in the place of its seeds."""

from dataclasses import replace

import pandas as pd

from harness.reporting.metrics import METRICS, averaged_metrics
from harness.reporting.results import Results
from harness.tables.recipes import recipe_of

AS_IN_SUMMARY = {
    "recipe": "model",
    "mean": "robust_accuracy",
    "clean_mean": "clean_accuracy",
    "certified_mean": "certified_accuracy",
}


def by_recipe(results: Results) -> Results:
    """In `summary` a recipe's rows hold its means, and have `seeds` and the columns of its spread.

    `findings`, `certificates`, `comparisons` and the record's `models` go by the same names.
    """
    if not (recipes := recipe_of(results.record["models"])):
        return results
    tables = dict(results.tables)
    models = {recipes.get(name, name): each for name, each in results.record["models"].items()}
    models |= {name: {"seeds": [*recipes.values()].count(name)} for name in recipes.values()}
    alone = results.summary[~results.summary["model"].isin(recipes)]
    means = tables["recipes"].rename(columns=AS_IN_SUMMARY)
    rows = pd.concat([each for each in (alone, means) if len(each)], ignore_index=True)
    tables["summary"] = rows.sort_values(
        "model", key=lambda names: names.map([*models].index), kind="stable"
    )
    for name in tables.keys() & {"findings", "certificates"}:
        tables[name] = tables[name].replace({"model": recipes})
    if "recipe_comparisons" in tables:
        tables["comparisons"] = tables["recipe_comparisons"]
    if METRICS in tables:
        tables[METRICS] = averaged_metrics(tables[METRICS], recipes)
    return replace(results, record=results.record | {"models": models}, tables=tables)
