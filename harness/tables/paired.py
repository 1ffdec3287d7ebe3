"""Whether two sets of scores on the same images differ, and by how much."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import brentq
from scipy.special import betainc, betaincinv, ndtr, ndtri

POWER = 0.8
LEVEL = 0.05
# Stands for a count of zero, at which the beta functions are undefined.
NONE = 1e-12


class Paired(NamedTuple):
    """`difference` is a minus b. `only_a` counts the images on which a holds and b does not."""

    samples: int
    difference: float
    ci_low: float
    ci_high: float
    p_value: float
    only_a: float
    only_b: float

    @property
    def significant(self) -> bool:
        return self.p_value < LEVEL

    def images_needed(self, comparisons: int = 1) -> float:
        """About how many images show a true difference of this size four times in five.

        Connor's formula with a continuity correction, at a level shared among `comparisons`.
        """
        gap, discordant = abs(self.difference), (self.only_a + self.only_b) / self.samples
        if gap == 0:
            return math.inf
        by_chance = ndtri(1 - LEVEL / comparisons / 2) * math.sqrt(discordant)
        by_luck = ndtri(POWER) * math.sqrt(max(0, discordant - gap**2))
        return max(self.samples + 1, math.ceil(((by_chance + by_luck) / gap) ** 2 + 2 / gap))


def paired_test(a: ArrayLike, b: ArrayLike) -> Paired:
    """McNemar's exact test on scores in [0, 1], with a 95% interval that agrees with it.

    A random model's score counts as that share of an image, which makes both cautious.
    """
    gaps = np.subtract(a, b, dtype=np.float64)
    count, only_a, only_b = len(gaps), float(gaps[gaps > 0].sum()), abs(float(gaps[gaps < 0].sum()))
    fewer, more = sorted((only_a, only_b))
    p_value = min(1.0, 2 * float(betainc(more + NONE, fewer + 1, 0.5)))
    low, high = _lower_limit(only_a, only_b, count), -_lower_limit(only_b, only_a, count)
    return Paired(count, (only_a - only_b) / count, low, high, p_value, only_a, only_b)


@lru_cache(maxsize=4096)
def _lower_limit(wins: float, losses: float, count: int) -> float:
    """A quantile of wins minus losses under a Dirichlet distribution with one more loss.

    That is how Clopper and Pearson's limit arises for two outcomes. The difference is the share
    of images that differ times their lean, and those are independent beta variables.
    """
    if losses >= count:
        return -1.0
    normal = np.linspace(-5, 5, 201)
    weights = np.exp(-(normal**2) / 2)
    shares = betaincinv(wins + losses + 1, max(NONE, count - wins - losses), ndtr(normal))

    def tail(limit: float) -> float:
        chances = betainc(wins + NONE, losses + 1, ((1 + limit / shares) / 2).clip(0, 1))
        return float(weights @ chances / weights.sum()) - LEVEL / 2

    return float(brentq(tail, -1, 1, xtol=1e-7))


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """Holm's correction for the number of tests. A NaN is no test, and stays NaN."""
    values = np.array(p_values, dtype=np.float64)
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    values[order] = np.maximum.accumulate(values[order] * np.arange(len(order), 0, -1)).clip(0, 1)
    return values
