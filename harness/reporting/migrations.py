"""Brings the tables of an earlier format up to the present one, as they are opened."""

from typing import Any

import pandas as pd

from harness.tables.trust import with_trust


def migrated(record: dict[str, Any], tables: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    if record["format_version"] > 1:
        return tables
    # In format 1 `strong` only said that an attack of that kind ran, and nothing was doubted.
    summary = tables["summary"]
    had_gradients = (summary["backward"] > 0) | (summary["forward"] == 0)
    unguided = {
        (trial["model"], trial["threat"], trial["attack"])
        for trial in record["trials"]
        for notes in trial["notes"]
        if any(each["code"] == "no-gradient" for each in notes.get("adaptations", ()))
    }
    guided = [
        key not in unguided
        for key in summary[["model", "threat", "attack"]].itertuples(False, None)
    ]
    strong = (
        summary["strong"]
        & had_gradients.fillna(False).astype(bool)
        & pd.Series(guided, summary.index, bool)
    )
    return tables | {"summary": with_trust(summary.assign(strong=strong), tables["findings"])}
