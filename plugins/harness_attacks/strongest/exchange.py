"""A local search under L0 and L1, in which the gradient proposes sites and the model picks one.

Setting a pixel to 0 or 1 is a long step, so even a blurred gradient ranks pixels only roughly.
"""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from harness.search import Search
from harness_attacks.adaptive.surrogates import Surrogate
from harness_attacks.sparse_moves import at_sites, by_site, painted, restored, unspent
from harness_attacks.strongest.ascent import ignored_classes, tempered_margin
from harness_attacks.strongest.incumbents import Incumbents

TRIES = 6
# What a proposed site leaves of the budget goes to this many that rank next.
SPARE_SITES = 2
# What is left of a site's promise each time that it is proposed, so that others get their turn.
DISCOUNT = 0.8
TEMPERATURE = 0.08


@dataclass(frozen=True)
class Exchange:
    """Each round restores one site of the best point, and tries the most promising in its place."""

    rounds: int
    softness: float

    def __call__(
        self, incumbents: Incumbents, surrogate: Surrogate, rows: Tensor, aims: Tensor | None
    ) -> Search:
        task, oracle, start = incumbents.task, incumbents.oracle, incumbents.best[rows]
        search = Search(
            task,
            rows,
            start=start,
            steering=surrogate.fast,
            margin=oracle.scores.margin,
            promise=torch.ones_like(by_site(task, start)[:, :1]),
            ignored=ignored_classes(task, rows, aims),
        )
        search.observe(start, oracle(start))
        loss = partial(tempered_margin, surrogate.scores, TEMPERATURE * surrogate.spread)
        for _ in search.steps(self.rounds):
            clean, state = search.region.clean, search.state
            base = restored(task, clean, search.best.index_select(0, search.places), 1)
            surrogate.soften(self.softness)
            gradient = search.gradient(loss, state.ignored, at=base, observed=False)
            sites, colours = _proposals(by_site(task, base), by_site(task, gradient), state.promise)
            free = unspent(task, clean, base)
            for first in range(min(TRIES, sites.shape[2])):
                some = slice(first, first + 1 + SPARE_SITES)
                candidates = painted(task, clean, base, free, sites[..., some], colours[..., some])
                search.observe(candidates, oracle(candidates))
        return search


def _proposals(values: Tensor, slopes: Tensor, promise: Tensor) -> tuple[Tensor, Tensor]:
    """The sites that gain most, best first, and their colours. Lowers their `promise`."""
    slopes = slopes.nan_to_num(0, 0, 0)
    corners = slopes.sign().add_(values).clamp_(0, 1)
    gains = (corners - values).mul_(slopes).sum(1, keepdim=True).mul_(promise)
    sites = gains.topk(min(TRIES + SPARE_SITES, gains.shape[2])).indices
    tried = sites[..., :TRIES]
    promise.scatter_(2, tried, DISCOUNT * promise.gather(2, tried))
    return sites, at_sites(corners, sites)
