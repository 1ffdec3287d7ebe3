"""An evolution strategy on the boundary: each answer to a noisy ray is one bit of its normal.

HopSkipJump (Chen et al., 2020) estimates the normal from such bits, and then bisects. Here the ray
turns after every few answers, and the radius follows so that half of them cross: no query is lost.
"""

import torch
from torch import Tensor

from harness_attacks.decision.noise import Noise
from harness_attacks.decision.rays import Rays, Space, Walk

PROBES = 8
# Every so many steps the noise learns, and a ray that is near the budget is tried there.
CHECK_EVERY, WORTH_TRYING = 8, 1.5
# The noise's size beside the direction's, and under L∞ the step as a share of the noise.
BOX_NOISE, BOX_STEP, BALL_NOISE = 2.0, 0.07, 0.5
# Under L2 the start counts as much as this many answers.
START_WORTH = 30
# Values below this share of the mean energy shrink, this many times as fast as the mean forgets.
FAINT, SHRINKAGE = 0.4, 2.5
# The heat's range, and the queries for each cell that add 1 to it.
COLDEST, HOTTEST, WARMING = 0.7, 1.6, 6
FIRST_BOLDNESS = 0.5
# A ray whose radius has grown this much over its best has lost its class.
LOST = 1.25


def evolve(
    space: Space,
    noise: Noise,
    rays: Rays,
    allowance: int,
    age: int = 0,
    patience: int | None = None,
) -> Rays:
    """`age` is the number of answers that have turned these rays before."""
    task, grid, zeros = space.task, noise.grid, torch.zeros_like(rays.radii)
    boldness = zeros + (1 if age else FIRST_BOLDNESS)
    walk = Walk(space, rays, gain=zeros + (0.01 if age else 0.05), lean=zeros, boldness=boldness)
    for step in walk.within(allowance, patience):
        state, answers = walk.state, age + step * PROBES + START_WORTH
        spread, pace, scale = BOX_NOISE, BOX_STEP * BOX_NOISE, state.boldness.view(-1, 1, 1, 1)
        if not space.is_box:
            # A running mean of the answers, whose noise narrows as it becomes surer.
            unit, scale = space.shape.numel() ** -0.5, scale * _heat(walk, grid.cells)
            spread = unit * BALL_NOISE * (1 + answers / grid.cells) ** -0.5
            pace = unit * answers**-0.5
        probes, sizes = noise.draw(PROBES), noise.sizes[walk.rows]
        tried = grid.to_pixels((spread * scale * sizes)[:, None] * probes)
        signs = walk.crosses(tried.add_(walk.points[:, None]), state.radii).float() * 2 - 1
        lean = signs.mean(1)
        walk.offer(walk.points, -state.radii.where(lean >= 0, torch.inf))

        # Answers that all agree tell of the radius, and nothing of the normal.
        weights = signs - (lean * lean.abs())[:, None]
        normals = (weights @ probes.flatten(1)).view_as(sizes) * sizes
        noise.evidence[walk.rows] += normals
        walk.points = walk.points + grid.to_pixels(pace * scale * normals)
        if not space.is_box:
            walk.points = _of_unit_length(walk, _shrunk(walk, noise, scale * PROBES / answers))
        _follow_the_boundary(walk, lean)
        if step % CHECK_EVERY == CHECK_EVERY - 1:
            noise.learn()
            near = state.radii[:, None] < WORTH_TRYING * task.eps
            walk.crosses(walk.points[:, None], torch.full_like(lean, task.eps), near)
    return walk.result()


def _heat(walk: Walk, cells: int) -> Tensor:
    """While many queries are left for each cell, bolder noise and steps find better basins."""
    queries = walk.space.queries
    left = (queries.limit - queries.spent[walk.rows]).view(-1, 1, 1, 1) / cells
    return (COLDEST + left / WARMING).clamp(max=HOTTEST)


def _follow_the_boundary(walk: Walk, lean: Tensor) -> None:
    """Kesten's rule: the radius moves faster while the answers keep leaning the same way."""
    state, farthest = walk.state, LOST * walk.best_radii
    state.gain = (state.gain * (0.2 * (lean * state.lean - 0.05)).exp()).clamp(1e-4, 0.2)
    radii = state.radii * (-state.gain * lean).exp()
    state.radii, state.lean = radii.minimum(farthest).clamp(min=walk.space.task.eps), lean
    # Noise can drown a class. The ray then turns back, and is probed more gently.
    lost = radii > farthest
    state.boldness = (state.boldness * torch.where(lost, 0.7, 1.05)).clamp(0.02, 1)
    if lost.any():
        walk.points = walk.points.lerp(walk.best[walk.places], 0.3 * lost.view(-1, 1, 1, 1))


def _shrunk(walk: Walk, noise: Noise, rate: Tensor) -> Tensor:
    """Normals are sparse: a small value in a cell that the model seldom heeds is mostly noise."""
    own = walk.points.square().mean(1, keepdim=True) * walk.space.shape.numel()
    energy = (own * noise.grid.to_pixels(noise.heed[None])).sqrt()
    return walk.points.addcdiv(-SHRINKAGE * FAINT * rate * walk.points, energy + FAINT)


def _of_unit_length(walk: Walk, directions: Tensor) -> Tensor:
    """Measured within [0, 1]. What lies outside is kept: it remembers which pixels to leave."""
    task, radii = walk.space.task, walk.state.radii.view(-1, 1, 1, 1)
    clean = task.images[walk.rows]
    lengths = task.norm.size(clean.addcmul(directions, radii).clamp_(0, 1) - clean)
    unit: Tensor = directions * (radii / lengths.view_as(radii).clamp(min=radii / 2))
    return unit
