"""Each attack's own figures and cost."""

from collections.abc import Iterator

import pandas as pd

from harness import Results, Section, Table
from harness.reporting import WORST_CASE, Lineage, by_recipe, measure_name, threat_terms
from harness_reports.cells import Spread

FORMATS = {
    **dict.fromkeys((measure_name(False), measure_name(True), "success"), ".1%"),
    **{"median distance": ".3g", "PSNR": ".1f", "forward": ",.0f", "backward": ",.0f"},
    "seconds": ",.2f",
}
OF_FAMILIES = (
    "A recipe’s row has the means over its seeds, with ± the standard deviation, and a training "
    "run has the checkpoints of the leaderboard. Every seed and checkpoint is under “Details”."
)
AVERAGED = ["success_rate", "median_distance", "mean_psnr", "forward", "backward", "seconds"]


def attack_table(results: Results) -> Iterator[Section]:
    """Each attack's own figures and cost."""
    rows = results.summary[results.summary["attack"] != WORST_CASE]
    if rows.empty:
        return
    text = (
        "Each attack’s raw result. Success and distance are over the images that were classified "
        "correctly; ∞ means that half of them or more resisted. Forward and backward passes are "
        "counted per image."
    )
    tables, details, terms, lineage = [], [], threat_terms(results), Lineage(results)
    featured, with_means = lineage.featured(), _with_means(results, rows)
    for threat, own in rows.groupby("threat", sort=False):
        ran = own[own["status"] != "skipped"]
        listed = with_means[(with_means["threat"] == threat) & (with_means["status"] != "skipped")]
        for eps, shown in _columns(listed).groupby(listed["eps"]):
            title, shown = terms[threat].at(eps), shown[shown["model"].isin(featured[threat, eps])]
            tables.append(Table(f"Each attack, {title}", shown, FORMATS, threat=threat, eps=eps))
        members = ran[ran["model"].map(lineage.family) != ran["model"]]
        for eps, shown in _columns(members).groupby(members["eps"]):
            title = f"Each attack on each seed and checkpoint, {terms[threat].at(eps)}"
            details.append(Table(title, shown, FORMATS, threat=threat, eps=eps))
        if len(skipped := own[own["status"] == "skipped"]):
            reasons = skipped.groupby(["attack", "reason"], sort=False)["model"]
            models = reasons.agg(lambda names: _named(names, lineage)).rename("models")
            title = f"Skipped under {threat}{terms[threat].aside}"
            tables.append(Table(title, models.reset_index(), threat=threat))
    blocks: list[Table | str] = [text, *[OF_FAMILIES] * bool(details), *tables]
    yield Section("Attacks", blocks, order=20, follows_threat=True, details=details)


def _with_means(results: Results, rows: pd.DataFrame) -> pd.DataFrame:
    """Each recipe in the place of its seeds."""
    if "recipes" not in results.tables:
        return rows
    keys, models = ["model", "threat", "attack", "eps"], results.record["models"]
    seeds = rows[AVERAGED].astype(float).assign(**rows[keys])
    seeds["model"] = seeds["model"].map(lambda name: models[name].get("recipe", name))
    grouped = seeds.groupby(keys)
    # As for the figure itself, there is no mean unless every seed has a value.
    means = grouped.mean().where(grouped.count().eq(grouped.size(), axis=0))
    listed = by_recipe(results).summary.drop(columns=AVERAGED, errors="ignore")
    listed = listed[listed["attack"] != WORST_CASE].join(means, on=keys).reset_index(drop=True)
    return listed.assign(robust_accuracy=list(map(Spread, listed["robust_accuracy"], listed["sd"])))


def _named(models: pd.Series, lineage: Lineage) -> str:
    return ", ".join(
        f"{family} ({members})" if (members := lineage.in_words(own)) else str(family)
        for family, own in models.groupby(models.map(lineage.family), sort=False)
    )


def _columns(rows: pd.DataFrame) -> pd.DataFrame:
    shown = {
        "model": rows["model"],
        "attack": rows["attack"],
        measure_name(rows["targeted"].any()): rows["robust_accuracy"],
        "success": rows["success_rate"],
        "median distance": rows["median_distance"],
        "PSNR": rows["mean_psnr"],
        "forward": rows["forward"].astype(float) / rows["samples"],
        "backward": rows["backward"].astype(float) / rows["samples"],
        "seconds": rows["seconds"],
    }
    if rows["doubted"].any():
        shown["doubted"] = rows["doubts"]
    if (rows["status"] == "failed").any():
        shown["status"] = rows["status"]
    return pd.DataFrame(shown)
