"""Branch and bound on one image: it splits the neuron that costs the most, in the worst domains."""

import heapq
import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from harness_bounds.crown import Relaxation, objectives_at_once
from harness_bounds.slopes import Domains, Optimum, optimised

SPLIT_AT_ONCE = 32
# A domain starts from its parent's slopes and multipliers, so few steps do.
STEPS, LONG_STEPS = 3, 16
HELD_VALUES = 2**27
FIRST_TREND, BENEFIT_OF_DOUBT = 64, 1.5


class Ending(NamedTuple):
    proved: bool
    domains: int
    # Where the bound of the last, worst domain is attained.
    point: Tensor


def branch_and_bound(relaxation: Relaxation, root: Optimum, needed: float, budget: int) -> Ending:
    """Shows that the objectives exceed `needed`, by bounding up to `budget` further domains."""
    waiting: list[tuple[float, int, int, Tensor]] = []
    order, found, spent, trend = itertools.count(), root, 0, Trend(needed, budget)
    sizes = [len(each) for each in root.domains]
    at_once = min(SPLIT_AT_ONCE, objectives_at_once(len(relaxation.network)) // 2)

    def ending(proved: bool) -> Ending:
        point = relaxation.minimiser(found.on_pixels)[:, found.bound.argmin(), 0]
        return Ending(proved, spent, point)

    if not relaxation.counts:
        return ending(bool((root.bound > needed).all()))
    while True:
        costliest, columns = found.losses.argmax(0).tolist(), torch.cat(found.domains).T
        for place, bound in enumerate(found.bound.tolist()):
            if not bound > needed:
                entry = bound, next(order), costliest[place], columns[place].clone()
                heapq.heappush(waiting, entry)
        # Where no split could make up for the shortfall, only more steps can.
        is_stuck = bool((found.bound + found.losses.sum(0) < needed).any())
        room = min(HELD_VALUES // sum(sizes), (budget - spent) // 2)
        if not waiting or len(waiting) > room or trend.is_hopeless(waiting[0][0], spent):
            return ending(not waiting)
        worst = [heapq.heappop(waiting) for _ in range(min(at_once, len(waiting)))]
        bounds, _, neurons, parents = zip(*worst, strict=True)
        twice = Domains(*torch.stack(parents * 2).T.contiguous().split(sizes))
        steps, aim = (LONG_STEPS, needed) if is_stuck else (STEPS, None)
        found = optimised(relaxation, _halves(twice, neurons), steps, aim)
        found.bound.clamp_(min=found.bound.new_tensor(bounds * 2))
        spent += len(found.bound)


def _halves(twice: Domains, neurons: tuple[int, ...]) -> Domains:
    """Cuts each neuron's range at zero, or else in the middle. `twice` has each domain twice."""
    rows = torch.tensor(neurons, device=twice.lower.device)
    first = torch.arange(len(rows), device=rows.device)
    low, high = twice.lower[rows, first], twice.upper[rows, first]
    cut = ((low + high) / 2).masked_fill((low < 0) & (high > 0), 0)
    twice.lower[rows, first] = twice.upper[rows, first + len(rows)] = cut
    return twice


class Trend:
    """Each doubling of the work raises the worst bound by about as much as the last, or less."""

    def __init__(self, needed: float, budget: int) -> None:
        self.needed, self.budget = needed, budget
        self.bound, self.spent = -math.inf, FIRST_TREND // 2

    def is_hopeless(self, bound: float, spent: int) -> bool:
        if spent < 2 * self.spent:
            return False
        gain = (bound - self.bound) / math.log(spent / self.spent)
        self.bound, self.spent = bound, spent
        return bound + BENEFIT_OF_DOUBT * gain * math.log(self.budget / spent) < self.needed
