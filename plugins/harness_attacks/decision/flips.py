"""Under L∞: flips the signs of single cells, and keeps those that bring the boundary nearer.

As in RayS (Chen and Gu, 2020), one query settles a flip. Here a ray stops just short of its
boundary, so many flips share one bisection, and the cells that are least certain go first.
"""

import torch

from harness_attacks.decision.noise import Grid
from harness_attacks.decision.rays import Rays, Space, Walk

FLIPS = 32
# The radius is found to this share of what an average cell adds to it.
PRECISION = 0.5
MOST_BISECTIONS = 24
# What a test adds to a cell's confidence, so that others come before its next one.
TESTED = 4.0
# A direction this large moves its pixel all the way.
SATURATED = 2.0


def flip_signs(
    space: Space, grid: Grid, rays: Rays, allowance: int, patience: int | None = None
) -> Rays:
    count, zeros = min(FLIPS, max(grid.cells // 8, 1)), torch.zeros_like(rays.radii)
    precision = PRECISION / grid.cells
    walk = Walk(space, rays, reach=zeros + 0.02, moved=zeros == 0)
    for _ in walk.within(allowance, patience):
        _approach_the_boundary(walk, precision)
        state, directions = walk.state, walk.points
        confidence = grid.to_cells(directions.abs()).flatten(1)
        cells = confidence.topk(count, largest=False).indices
        chosen = confidence.new_zeros(len(walk), count, grid.cells).scatter_(2, cells[..., None], 1)
        signs = torch.ones_like(directions).copysign(directions)
        tried = directions[:, None].lerp(
            -SATURATED * signs[:, None], grid.to_pixels(chosen.unflatten(2, grid.shape))
        )
        gains = walk.crosses(tried, state.radii * (1 + precision / 2))

        verdicts = torch.zeros_like(confidence).scatter_(1, cells, 1 - 2 * gains.float())
        verdicts = grid.to_pixels(verdicts.unflatten(1, grid.shape))
        walk.points = (verdicts * (directions + TESTED * signs)).where(verdicts != 0, directions)
        unsaturated = (confidence.gather(1, cells) < SATURATED).sum(1)
        state.moved = gains.any(1) | (unsaturated > 0)
        state.reach = (gains.sum(1) + unsaturated / 2).clamp(min=1) / grid.cells
    return walk.result()


def _approach_the_boundary(walk: Walk, precision: float) -> None:
    """Gallops from each radius that has `moved` until it has a bracket, and then bisects."""
    space, state = walk.space, walk.state
    eps, reach, going = space.task.eps, state.reach, state.moved
    low, high = state.radii * ~going, torch.full_like(reach, torch.inf)
    radii = state.radii / (1 + reach)
    for _ in range(MOST_BISECTIONS):
        if not going.any():
            break
        radii = radii.clamp(eps, space.widest)
        crossed = walk.crosses(walk.points[:, None], radii, going[:, None])[:, 0]
        low, high = radii.where(going & ~crossed, low), radii.where(crossed, high)
        beyond = (low * (1 + reach)).where(low > 0, high / (1 + reach))
        radii, reach = ((low + high) / 2).where((low > 0) & high.isfinite(), beyond), 2 * reach
        going = going & (high - low > precision * low) & (high > eps) & (low < space.widest)
        going &= ~space.queries.is_over(walk.rows)
    walk.offer(walk.points, -high)
    # A ray that no longer crosses gets its best signs back, but keeps what its tests have taught.
    lost = state.moved & high.isinf()
    state.radii = walk.best_radii.where(lost, low.clamp(min=eps))
    if lost.any():
        restored = walk.points.copysign(walk.best[walk.places])
        walk.points = restored.where(lost.view(-1, 1, 1, 1), walk.points)
