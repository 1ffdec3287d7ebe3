"""Whether an attack found enough of the planted images, and what follows if it did not."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtr

from harness.reporting import Arrays, Finding, eps_text

COUNTS = ("planted", "needed", "found", "found_by_noise")
# The chance of failing an attack that finds just the required share.
FALSE_ALARMS = 0.01
FEWEST_IMAGES = 8


def needed(planted: int, required: float) -> int:
    """Fewer finds than this reject the `required` share, in an exact one-sided binomial test."""
    return int((bdtr(np.arange(planted), planted, required) <= FALSE_ALARMS).sum())


def verdict(measured: Arrays, required: float) -> dict[str, Any]:
    """A miss counts whatever noise does. A pass counts only if the test could have been failed."""
    if "skipped" in measured:
        return {"verdict": "skipped", "reason": measured["skipped"].tobytes().decode()}
    planted, found = len(measured["found"]), int(measured["found"].sum())
    enough, by_noise = needed(planted, required), int(measured["found_by_noise"].sum())
    if found < enough:
        outcome, reason = "failed", ""
    elif planted < FEWEST_IMAGES:
        outcome, reason = "inconclusive", f"only {planted} of the images could be planted on"
    elif by_noise >= min(enough, planted / 2):
        outcome, reason = "inconclusive", f"random noise finds {by_noise} of the {planted} images"
    else:
        outcome, reason = "passed", ""
    counts = dict(zip(COUNTS, (planted, enough, found, by_noise), strict=True))
    return counts | {"verdict": outcome, "reason": reason}


def findings(table: pd.DataFrame) -> Iterator[Finding]:
    """The first budget at which something shows stands for the threat's others."""
    failed = table[table["verdict"] == "failed"]
    for row in failed.drop_duplicates(["model", "threat", "attack"]).itertuples():
        message = (
            f"At {_place(row)}, {row.attack} found {row.found} of {row.planted} adversarial images "
            f"that are known to exist under a new last layer. A pass takes {row.needed}, and "
            f"random noise found {row.found_by_noise}. So it may miss this model's own as well. "
            "Give it more effort, or use an attack that passes."
        )
        yield Finding(row.model, row.attack, "planted-missed", "serious", message, row.threat)
    untested = table[table["verdict"].isin(["inconclusive", "skipped"])]
    for row in untested.drop_duplicates(["model", "threat", "verdict"]).itertuples():
        message = (
            f"At {_place(row)}, planted images cannot vouch for an attack: {row.reason}. "
            "That is no sign for or against the figures."
        )
        yield Finding(row.model, "", "planted-untested", "note", message, row.threat)


def _place(row: Any) -> str:
    return f"{row.threat} {eps_text(row.eps)}"
