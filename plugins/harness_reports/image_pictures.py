"""The image browser's pictures, for as many images as the page has room for.

An adversarial image is stored as its change, which takes a fraction of the room.
"""

import json
import math
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness import Results
from harness.reporting import WORST_CASE
from harness_reports.drawing import thumbnail, visible
from harness_reports.gallery import in_words, parameters_of
from harness_reports.packing import packed

LONGEST_SIDE = 80
# A change has steps of one 8-bit level, but at least and at most so many each way.
FEWEST_STEPS, MOST_STEPS = 7, 127


def pictures(
    results: Results, offered: Collection[tuple[str, float]], most_bytes: float
) -> dict[int, dict[str, Any]]:
    """By index. Once half the room is taken, only the changes of worst cases are added."""
    count, kept = (results.record["data"][name] for name in ("samples", "kept_images"))
    heads = results.samples.iloc[::count]
    is_offered = np.array([key in offered for key in zip(heads.threat, heads.eps, strict=True)])
    is_worst = is_offered & (heads["attack"] == WORST_CASE).to_numpy()
    clean, robust, trial, index = (
        results.samples[name].to_numpy().reshape(-1, count)[:, :kept]
        for name in ("clean_correct", "robust", "trial", "index")
    )
    is_broken = (clean >= 0.5) & (robust < 0.5)
    found: dict[int, dict[str, Any]] = {}
    size, changes = 0, _Changes(results)
    for blocks, room in ((is_offered, most_bytes / 2), (is_worst, most_bytes)):
        for position in range(len(found), kept if room else 0):
            trials = np.unique(trial[blocks & is_broken[:, position], position]).tolist()
            entry = changes.of(position, index[0, position], trials)
            if size + (more := len(json.dumps(entry))) > room:
                break
            found[int(index[0, position])], size = entry, size + more
    return found


class _Changes:
    def __init__(self, results: Results) -> None:
        self._clean = cache(results.clean_images)
        self._images = cache(lambda place: results.adversarial_images(results.trials[place]))
        self._parameters = cache(lambda place: parameters_of(results, results.trials[place]))

    def of(self, position: int, index: int, trials: list[int]) -> dict[str, Any]:
        """`changes` has each trial's number, its step in 8-bit levels, and its parameters."""
        clean = _shrunk(self._clean()[position])
        entry: dict[str, Any] = {"clean": thumbnail(clean), "shape": clean.shape, "changes": []}
        if trials:
            after = np.stack([_shrunk(self._images(each)[position]) for each in trials])
            levels = 255 * (after - clean).reshape(len(trials), -1)
            peaks = np.abs(levels).max(1, keepdims=True)
            steps = np.where(peaks, peaks / peaks.round().clip(FEWEST_STEPS, MOST_STEPS), 1)
            sizes = [float(f"{each:.4g}") for each in steps[:, 0]]
            entry["steps"] = packed((levels / steps).round() + MOST_STEPS)
            entry["changes"] = list(zip(trials, sizes, self._notes(index, trials), strict=True))
        return entry

    def _notes(self, index: int, trials: list[int]) -> Iterator[str]:
        for table in map(self._parameters, trials):
            yield in_words(table.loc[index]) if len(table) and index in table.index else ""


def _shrunk(image: NDArray[Any]) -> NDArray[Any]:
    """Each pixel is the mean of a square."""
    image = visible(image)
    for axis in (1, 2) if (factor := math.ceil(max(image.shape[1:]) / LONGEST_SIDE)) > 1 else ():
        starts = np.arange(0, image.shape[axis], factor)
        sizes = np.diff(starts, append=image.shape[axis])
        image = np.add.reduceat(image, starts, axis) / (sizes[:, None] if axis == 1 else sizes)
    return image
