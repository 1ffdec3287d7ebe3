"""An exact group sequential test that a rate of errors is below a limit, by alpha spending.

Its bounds come from the distribution of the count at the limit itself, carried from look to look.
A higher rate only raises the count, and so passes less often.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.stats import binom
from torch import Tensor

# Each look adds this share of the draws so far, and at least this many.
GROWTH, FEWEST_DRAWS = 0.05, 8
# A count is given up if the highest rate that could pass exceeds it less often than this, times
# the share of the draws that is used.
FUTILITY = 0.3
# Less likely counts are not followed.
NEGLIGIBLE = 1e-30


class Look(NamedTuple):
    """After `draws` in all, up to `passing` errors pass, and more than `hopeful` are given up."""

    draws: int
    passing: int
    hopeful: int


def fewest_draws(limit: float, alpha: float) -> float:
    """What any test needs, even if it sees no error."""
    return math.log(alpha) / math.log1p(-limit) if limit else math.inf


def looks(limit: float, alpha: float, max_draws: int) -> Iterator[Look]:
    """A rate of `limit` or more passes any of them with a probability of at most `alpha` in all."""
    borderline = max(binom.ppf(alpha, max_draws, limit) - 0.5, 0) / max_draws
    # The chance of being undecided with each count from `lowest` on.
    undecided, lowest = np.ones(1), 0
    draws, spent = 0, 0.0
    while draws < max_draws and len(undecided):
        more = min(max(round(GROWTH * draws), FEWEST_DRAWS), max_draws - draws)
        draws += more
        used = draws / max_draws
        chances = binom.pmf(np.arange(more + 1), more, limit)
        likely = np.flatnonzero(chances > NEGLIGIBLE)
        undecided = np.convolve(undecided, chances[likely])
        passed = int((spent + undecided.cumsum() <= alpha * used).sum())
        spent += undecided[:passed].sum()
        lowest += int(likely[0]) + passed
        hopeful = max(int(binom.isf(FUTILITY * used, draws, borderline)), lowest - 1)
        undecided = undecided[passed:][: hopeful + 1 - lowest]
        yield Look(draws, lowest - 1, hopeful)


def passes(
    count_errors: Callable[[Tensor, int], Tensor], rows: Tensor, plan: Iterable[Look]
) -> Tensor:
    """Which `rows` pass. `count_errors(rows, draws)` makes that many new draws for each."""
    passed, errors = torch.zeros_like(rows, dtype=torch.bool), torch.zeros_like(rows)
    undecided, drawn = torch.arange(len(rows), device=rows.device), 0
    for look in plan:
        errors, drawn = errors + count_errors(rows[undecided], look.draws - drawn), look.draws
        passed[undecided] = errors <= look.passing
        goes_on = (look.passing < errors) & (errors <= look.hopeful)
        undecided, errors = undecided[goes_on], errors[goes_on]
        if not len(undecided):
            break
    return passed
