"""Brings a run of an earlier format up to the present one, as it is opened."""

import math
from typing import Any

import pandas as pd

from harness.records.schemas import CERTIFIED, OPTIONAL_SAMPLE_TYPES
from harness.tables.trust import with_trust

Tables = dict[str, pd.DataFrame]


def migrated(record: dict[str, Any], tables: Tables) -> tuple[dict[str, Any], Tables]:
    if "certified_accuracy" in tables["summary"]:
        return record, tables
    # Such a run had only white-box threats, and no rejections or certificates.
    white_box = {"family": "gradients", "of": {}}
    known = record.get("threats", {})
    threats = {name: known.get(name, {}) | white_box for name in record["suite"]["threats"]}
    findings = tables["findings"].assign(threat="").astype({"threat": str})
    samples = tables["samples"].assign(**dict.fromkeys(OPTIONAL_SAMPLE_TYPES, math.nan))
    summary = tables["summary"].assign(clean_rejected=0.0, **dict.fromkeys(CERTIFIED, math.nan))
    if record["format_version"] == 1:
        summary = with_trust(summary.assign(strong=_earned(record, summary)), findings, threats)
    return record | {"threats": threats}, tables | {
        "summary": summary,
        "samples": samples.astype(OPTIONAL_SAMPLE_TYPES),
        "findings": findings,
    }


def _earned(record: dict[str, Any], summary: pd.DataFrame) -> "pd.Series[bool]":
    """In format 1 `strong` only said that an attack of that kind ran, and nothing was doubted."""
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
    return (
        summary["strong"]
        & had_gradients.fillna(False).astype(bool)
        & pd.Series(guided, summary.index, bool)
    )
