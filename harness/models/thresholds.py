"""Sets the threshold of a rejection so that it raises a given share of false alarms."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.data.splits import Data, Split
from harness.records.errors import InputError
from harness.storage.seeds import derive_seed

# The false alarms to expect among the images: too few to go by, and enough.
FEWEST_ALARMS, ENOUGH_ALARMS = 2, 10
# Beyond enough, it takes as many images as these multiplications pay for.
MULTIPLICATIONS, MOST_IMAGES = 10**12, 2000


@dataclass(frozen=True)
class HeldOut:
    """Clean images that are not attacked."""

    split: Split
    rows: NDArray[np.int64]
    name: str

    @classmethod
    def of(cls, data: Data, seed: int, false_alarms: float, multiplications: int) -> "HeldOut":
        """Test images if enough are left, since a model is surer of those that it trained on."""
        generator = np.random.default_rng(derive_seed(seed, "sample"))
        # From the far end of a random sample's order, so that more samples keep the threshold.
        order = generator.permutation(len(data.test))[::-1]
        split, rows, name = data.test, order[~np.isin(order, data.attacked)], "test"
        enough = math.ceil(ENOUGH_ALARMS / false_alarms)
        if len(rows) < enough and data.has_train and len(data.train) > len(rows):
            split, rows, name = data.train, generator.permutation(len(data.train)), "training"
        if len(rows) < (fewest := math.ceil(FEWEST_ALARMS / false_alarms)):
            raise InputError(
                f"false_alarms: {false_alarms:g} needs at least {fewest:,} images that are not "
                f"attacked, and the data has {len(rows):,}. Lower `samples`, name training images "
                "in data.train, or state the threshold",
                option="reject",
            )
        affordable = min(MULTIPLICATIONS // max(multiplications, 1), MOST_IMAGES)
        return cls(split, rows[: max(enough, affordable)], name)


def threshold_for(scores: NDArray[np.float32], false_alarms: float) -> float:
    """The score that at most this share exceed: a short decimal in the gap to the next one.

    The last digits of scores differ between machines, and must not change the model's key.
    """
    ordered = np.sort(scores).astype(float)
    low = ordered[-1 - math.floor(false_alarms * len(scores) + 1e-9)]
    if not math.isfinite(low):
        raise InputError("too many clean images have no finite score", option="reject")
    gap = min(ordered[np.isfinite(ordered) & (ordered > low)], default=low) - low
    if not gap:
        return float(low)
    return round(float(low + gap / 2), -math.floor(math.log10(gap / 2)))
