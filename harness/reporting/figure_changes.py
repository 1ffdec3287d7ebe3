"""Tests the figures that two runs share for a change."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.reporting.matching import Match
from harness.reporting.run_figures import Figure
from harness.tables.paired import LEVEL, holm, paired_test
from harness.tables.seeds import recipe_test

COLUMNS = (
    *("model", "figure", "before", "after", "difference", "ci_low", "ci_high", "p_value"),
    *("significant", "fell", "rose", "fallen_images", "doubted"),
    *("seeds_before", "seeds_after", "sd_before", "sd_after", "needs_seeds", "minor"),
)


class Shared(NamedTuple):
    match: Match
    name: str
    old: Figure
    new: Figure


def tested(shared: Sequence[Shared], indices: NDArray[np.int64]) -> pd.DataFrame:
    """A row for each, with p corrected for their number. `indices` name the images."""
    rows = [_row(each, indices) for each in shared]
    table = pd.DataFrame(rows, columns=[*COLUMNS, "p_images"])
    # Seeds and checkpoints in which no image moved are no tests, and must not weaken the others.
    is_test = ~table["minor"].astype(bool) | (table["fell"] + table["rose"] != 0)
    p_value, p_images = (holm(table[p].where(is_test)) for p in ("p_value", "p_images"))
    return table.drop(columns="p_images").assign(
        p_value=np.nan_to_num(p_value, nan=1),
        significant=p_value < LEVEL,
        needs_seeds=(p_images < LEVEL) & (p_value >= LEVEL) & table["needs_seeds"].astype(bool),
    )


def _row(shared: Shared, indices: NDArray[np.int64]) -> dict[str, Any]:
    match, name, old, new = shared
    before, after = _scores(old, new, len(indices))
    of_images = paired_test(after.mean(0), before.mean(0))
    has_seeds = len(before) + len(after) > 2
    test = recipe_test(after, before, same_networks=match.paired) if has_seeds else of_images
    row = test._asdict() | {
        "model": match.name,
        "figure": name + new.basis,
        "p_images": of_images.p_value,
        "fallen_images": [],
        "doubted": bool(new.doubts),
        "needs_seeds": has_seeds,
        "minor": match.minor,
    }
    if old.images is not None and new.images is not None:
        fallen = indices[after.mean(0) < before.mean(0)].tolist()
        row |= {"fell": of_images.only_b, "rose": of_images.only_a, "fallen_images": fallen}
    for side, shares in (("before", old.shares), ("after", new.shares)):
        sd = np.std(shares, ddof=1) if len(shares) > 1 else math.nan
        row |= {side: np.mean(shares), f"seeds_{side}": len(shares), f"sd_{side}": sd}
    return row


def _scores(old: Figure, new: Figure, count: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where only a share is known, the pairing with the least overlap keeps the test cautious."""
    if old.images is not None and new.images is not None:
        return old.images, new.images
    before, after = (np.round(np.multiply(each.shares, count))[:, None] for each in (old, new))
    places = np.arange(count)
    return places < before, places[::-1] < after
