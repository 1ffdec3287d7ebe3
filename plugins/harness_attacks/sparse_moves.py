"""Moves of the random search under L0 and L1, in the manner of Sparse-RS (Croce et al., 2022).

They work on sites, which are what the norm counts: pixels under L0, and single values under L1.
"""

import math

import torch
from torch import Tensor

from harness import Task
from harness.search import Region
from harness_attacks.draws import uniform

# The share of the budget that a move spends anew, as a part of the window's share of the side.
RESAMPLED = 1 / 3
# A move draws this many sites for each one that it gave up, since under L1 some have little room.
DRAWN_PER_RESTORED = 3
# The rest of an L1 budget is left for the rounding of its sum.
USABLE = 1 - 2e-6


def by_site(task: Task, images: Tensor) -> Tensor:
    """Shaped as images, values of a site, sites."""
    return images.flatten(2) if task.threat.name == "l0" else images.flatten(1)[:, None]


def at_sites(values: Tensor, sites: Tensor) -> Tensor:
    return values.gather(2, sites.expand(-1, values.shape[1], -1))


def restored(task: Task, clean: Tensor, images: Tensor, count: int) -> Tensor:
    """With the clean colour back at `count` of the changed sites, drawn with replacement."""
    origin, now = by_site(task, clean), by_site(task, images)
    ranks = (now - origin).abs_().sum(1, keepdim=True).sign_().cumsum(2)
    drawn = (uniform(task, len(now), 1, count) * ranks[..., -1:]).floor_()
    sites = torch.searchsorted(ranks, drawn, right=True).clamp_(max=now.shape[2] - 1)
    colours = at_sites(origin, sites)
    return now.scatter(2, sites.expand_as(colours), colours).view(clean.shape)


def unspent(task: Task, clean: Tensor, images: Tensor) -> Tensor:
    changes = by_site(task, images - clean).abs_()
    if task.threat.name == "l0":
        return task.eps - changes.sum(1, keepdim=True).sign_().sum(2, keepdim=True)
    return task.eps * USABLE - changes.sum(2, keepdim=True)


def painted(
    task: Task, clean: Tensor, images: Tensor, free: Tensor, sites: Tensor, colours: Tensor
) -> Tensor:
    """With these different sites in these colours, one after another while `free` budget lasts."""
    now = by_site(task, images)
    old = at_sites(now, sites)
    if task.threat.name == "l0":
        costs = (old == at_sites(by_site(task, clean), sites)).all(1, keepdim=True)
        shares = (costs.cumsum(2) <= free).to(old.dtype)
    else:
        costs = (colours - old).abs_()
        shares = ((free - costs.cumsum(2) + costs) / costs.clamp(min=1e-30)).clamp_(0, 1)
    return now.scatter(2, sites.expand_as(old), old.lerp(colours, shares)).view(clean.shape)


def _scatter(task: Task, clean: Tensor) -> Tensor:
    """Spends the whole budget on random sites."""
    return _painted_at_random(task, clean, clean, task.eps) - clean


def _resample(task: Task, region: Region, best: Tensor, side: int, corner: list[float]) -> Tensor:
    """Restores some changed sites, and spends what that frees on others. Fewer as `side` falls."""
    share = RESAMPLED * side / math.sqrt(math.prod(best.shape[2:]))
    count = max(round(share * min(task.eps, best[0].numel())), 1)
    return _painted_at_random(task, region.clean, restored(task, region.clean, best, count), count)


def _painted_at_random(task: Task, clean: Tensor, images: Tensor, budget: float) -> Tensor:
    origin = by_site(task, clean)
    total = origin.shape[2]
    count = math.ceil(min(budget * (1 if task.threat.name == "l0" else DRAWN_PER_RESTORED), total))
    # One from each arc of a ring that is turned at random, so that no site is drawn twice.
    edges = torch.arange(count + 1, device=clean.device) * total // max(count, 1)
    within = (uniform(task, len(clean), 1, count) * edges.diff()).long()
    sites = (edges[:-1] + within + (uniform(task, len(clean), 1, 1) * total).long()) % total
    # Each value goes to 0 or 1, more likely to the farther.
    colours = uniform(task, len(clean), origin.shape[1], count) >= at_sites(origin, sites)
    free = unspent(task, clean, images)
    return painted(task, clean, images, free, sites, colours.to(clean.dtype))


SPARSE_MOVES = dict.fromkeys(("l1", "l0"), (_scatter, _resample))
