"""Branch and bound on one image: it splits the neuron that costs the most, in the worst domains."""

import heapq
import itertools
import math

import torch
from torch import Tensor
from torch.nn import functional

from harness_bounds.crown import Relaxation, objectives_at_once
from harness_bounds.slopes import Domains, Optimum, optimised, K

HELD_VALUES = 2**27


def branch_and_bound(
    relaxation: Relaxation, root: Optimum, needed: float, budget: int
) -> tuple[bool, Tensor]:
    """Whether all objectives exceed `needed` within `budget` more domains, and the worst point."""
    waiting: list[tuple[float, int, int, Tensor]] = []
    order, found, spent = itertools.count(), root, 0
    at_once = min(K["B"], objectives_at_once(len(relaxation.network)) // 2)
    sizes = [len(each) for each in root.domains]
    room = HELD_VALUES // sum(sizes) if relaxation.counts else 0
    trend = Trend(needed, budget)
    while True:
        columns = torch.cat(found.domains).T
        costliest = functional.pad(found.losses, (0, 0, 0, 1), value=-1).argmax(0).tolist()
        for bound, neuron, column in zip(found.bound.tolist(), costliest, columns, strict=True):
            if not bound > needed:
                heapq.heappush(waiting, (bound, next(order), neuron, column.clone()))
        if not waiting or len(waiting) > min(room, (budget - spent) / 2) or trend.is_hopeless(
            waiting[0][0], spent
        ):
            K["spent"] = spent, len(waiting), waiting and round(waiting[0][0], 2)
            return not waiting, relaxation.minimiser(found.on_pixels)[:, found.bound.argmin()]
        worst = [heapq.heappop(waiting) for _ in range(min(at_once, len(waiting)))]
        bounds, _, neurons, parents = zip(*worst, strict=True)
        halves = _halves(Domains(*torch.stack(parents * 2).T.contiguous().split(sizes)), neurons)
        found, spent = optimised(relaxation, halves, K["st"]), spent + 2 * len(worst)
        found.bound.clamp_(min=found.bound.new_tensor(bounds * 2))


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
        self.bound, self.spent = -math.inf, 16

    def is_hopeless(self, bound: float, spent: int) -> bool:
        if spent < 2 * self.spent:
            return False
        gain = (bound - self.bound) / math.log(spent / self.spent)
        self.bound, self.spent = bound, spent
        return bound + K["hope"] * gain * math.log(self.budget / spent) < self.needed
