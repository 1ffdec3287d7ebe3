"""Statistics of scores that vary from seed to seed as well as from image to image.

Seeds and images are crossed random effects, as readers and cases are in Obuchowski and Rockette's
model. Each part of the variance gets the quantile of its own degrees of freedom, as in Banerjee's
interval. Welch's pooled degrees raise too many false alarms with two or three seeds.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import stdtrit

from harness.tables.paired import LEVEL
from harness.tables.scoring import interval

# No p is given as less than this power of 10.
LEAST_EXPONENT = -15

Scores = NDArray[np.float64]


class RecipeTest(NamedTuple):
    """`difference` is a minus b. `from_seeds` is the share of its doubt that seeds cause."""

    samples: int
    difference: float
    ci_low: float
    ci_high: float
    p_value: float
    from_seeds: float

    @property
    def significant(self) -> bool:
        return self.p_value < LEVEL


def recipe_test(a: ArrayLike, b: ArrayLike, *, same_networks: bool = False) -> RecipeTest:
    """Whether two recipes differ, from scores with a row for each seed and a column for each image.

    With `same_networks` their seeds are paired. A recipe with one row is taken to vary as much as
    the other does.
    """
    ours, theirs = (np.atleast_2d(np.asarray(each, np.float64)) for each in (a, b))
    gaps = ours.mean(0) - theirs.mean(0)
    groups = [ours - theirs] if same_networks else [ours, theirs]
    varied = [each for each in groups if len(each) > 1]
    if not varied:
        raise ValueError("expected at least two seeds of one recipe")
    weights = [1 / len(each) + len(groups) - len(varied) for each in varied]
    # The gaps vary about 0, as in McNemar's test, or a few that agree would seem beyond doubt.
    # One step of the scores corrects for continuity.
    step = 1 / len(gaps) / min(len(ours), len(theirs))
    return _tested(gaps, float(np.mean(gaps**2)), varied, weights, step)


def recipe_interval(scores: Scores) -> tuple[float, float]:
    """For the mean over all seeds and all images. It is never narrower than one model's."""
    low, high = interval(scores.mean(0).sum(), scores.shape[1])
    if len(scores) == 1:
        return low, high
    test = _tested(means := scores.mean(0), float(means.var()), [scores], [1 / len(scores)], 0)
    return max(0, min(low, test.ci_low)), min(1, max(high, test.ci_high))


def _tested(
    values: Scores, variance: float, groups: list[Scores], weights: list[float], step: float
) -> RecipeTest:
    """Of the mean of `values`. A group's variance between seeds counts with its weight."""
    count, mean = len(values), float(values.mean())
    if count == 1:
        return RecipeTest(count, mean, -1, 1, 1, 0)
    by_images = variance / (count - 1)
    by_seeds = float(np.dot(weights, [each.mean(1).var(ddof=1) for each in groups]))
    # That seeds differ in which images they hold shows in both of those, and must count once.
    in_both = sum(_interaction(each) / each.size for each in groups)
    parts = np.array([by_seeds, max(by_images - in_both, 0)])
    freedoms = [min(map(len, groups)) - 1, count - 1]

    def reach(level: float) -> float:
        quantiles = stdtrit(freedoms, level / 2) ** 2
        return step + math.sqrt(max(quantiles @ parts, quantiles[1] * max(by_images, step**2)))

    def overshoot(exponent: float) -> float:
        return reach(10**exponent) - abs(mean)

    p_value = 1.0 if overshoot(0) >= 0 else 10.0**LEAST_EXPONENT
    if overshoot(0) < 0 < overshoot(LEAST_EXPONENT):
        p_value = 10 ** brentq(overshoot, LEAST_EXPONENT, 0, xtol=1e-6)
    low, high = max(-1, mean - reach(LEVEL)), min(1, mean + reach(LEVEL))
    widths = stdtrit(freedoms, LEVEL / 2) ** 2 * parts
    return RecipeTest(count, mean, low, high, p_value, float(widths[0] / (widths.sum() or 1)))


def _interaction(scores: Scores) -> float:
    """The mean square of what neither the seed nor the image explains."""
    rest = scores - scores.mean(0) - scores.mean(1, keepdims=True) + scores.mean()
    return float((rest**2).sum()) / math.prod(size - 1 for size in scores.shape)
