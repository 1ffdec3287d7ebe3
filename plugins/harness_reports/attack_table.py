"""Each attack's own figures and cost."""

from collections.abc import Iterator

import pandas as pd

from harness import Results, Section, Table
from harness.reporting import WORST_CASE, measure_name, threat_terms

FORMATS = {
    **dict.fromkeys((measure_name(False), measure_name(True), "success"), ".1%"),
    **{"median distance": ".3g", "PSNR": ".1f", "forward": ",.0f", "backward": ",.0f"},
    "seconds": ",.2f",
}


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
    tables, terms = [], threat_terms(results)
    for threat, own in rows.groupby("threat", sort=False):
        ran = own[own["status"] != "skipped"]
        for eps, shown in _columns(ran).groupby(ran["eps"]):
            title = f"Each attack, {terms[threat].at(eps)}"
            tables.append(Table(title, shown, FORMATS, threat=threat, eps=eps))
        if len(skipped := own[own["status"] == "skipped"]):
            reasons = skipped.groupby(["attack", "reason"], sort=False)["model"]
            models = reasons.agg(lambda names: ", ".join(names.unique())).rename("models")
            title = f"Skipped under {threat}{terms[threat].aside}"
            tables.append(Table(title, models.reset_index(), threat=threat))
    yield Section("Attacks", [text, *tables], order=20, follows_threat=True)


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
