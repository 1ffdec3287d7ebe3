"""Each attack's own figures and cost."""

from collections.abc import Iterator

import pandas as pd

from harness import WORST_CASE, Results, Section, Table, eps_text


def attack_table(results: Results) -> Iterator[Section]:
    """Each attack's own figures and cost."""
    rows = results.summary[results.summary["attack"] != WORST_CASE]
    if rows.empty:
        return
    text = (
        "Each attack's raw result. Success and distance are over the images that were classified "
        "correctly; ∞ means that half of them or more resisted. Passes are counted per image."
    )
    ran, skipped = rows[rows["status"] != "skipped"], rows[rows["status"] == "skipped"]
    tables = [_table(str(threat), own) for threat, own in ran.groupby("threat", sort=False)]
    if len(skipped):
        reasons = skipped.groupby(["threat", "attack", "reason"], sort=False)["model"]
        models = reasons.agg(lambda names: ", ".join(names.unique())).rename("models")
        tables.append(Table("Skipped", models.reset_index()))
    yield Section("Attacks", [text, *tables], order=20)


def _table(threat: str, rows: pd.DataFrame) -> Table:
    measure = "resisted target" if rows["targeted"].iloc[0] else "robust accuracy"
    shown = {
        "model": rows["model"],
        "attack": rows["attack"],
        "eps": rows["eps"].map(eps_text),
        measure: rows["robust_accuracy"],
        "success": rows["success_rate"],
        "median distance": rows["median_distance"],
        "PSNR": rows["mean_psnr"],
        "forward": rows["forward"].astype(float) / rows["samples"],
        "backward": rows["backward"].astype(float) / rows["samples"],
        "seconds": rows["seconds"],
    }
    if (rows["status"] == "failed").any():
        shown["status"] = rows["status"].where(rows["status"] == "ok", "failed: " + rows["reason"])
    formats = dict.fromkeys(("PSNR", "forward", "backward"), ".1f") | {"seconds": ".2f"}
    return Table(threat, pd.DataFrame(shown), formats | {measure: ".1%", "success": ".1%"})
