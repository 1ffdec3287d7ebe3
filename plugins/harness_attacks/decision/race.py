"""Finds the nearest of many rays for about three queries each."""

import math

import torch
from torch import Tensor

from harness_attacks.decision.rays import Rays, Space

HALVINGS = 7


def race(space: Space, rows: Tensor, wanted: Tensor, deltas: Tensor, racing: Tensor) -> Rays:
    """Bisects one radius for all of a row's `deltas`. One that lags behind drops out."""
    task = space.task
    lengths = task.norm.size(deltas.flatten(0, 1)).view_as(racing).clamp(min=1e-12)

    def directions(radii: Tensor) -> Tensor:
        scale = radii[:, None] if space.is_box else lengths
        return deltas / scale[..., None, None, None]

    low = torch.full_like(lengths[:, 0], task.eps)
    high = (lengths * racing).amax(1).mul(2 if space.is_box else 1).clamp(min=task.eps)
    racing = space.crosses(rows, wanted, directions(high), high, racing)
    for _ in range(HALVINGS if racing.any() else 0):
        # Most have dropped out, and are not worth building.
        left = racing.byte().topk(int(racing.sum(1).max())).indices
        places = torch.arange(len(rows), device=rows.device)[:, None], left
        deltas, lengths, racing = deltas[places], lengths[places], racing[places]
        middle = (low * high).sqrt()
        crossed = space.crosses(rows, wanted, directions(middle), middle, racing)
        nearer = crossed.any(1)
        racing = crossed.where(nearer[:, None], racing)
        low, high = low.where(nearer, middle), middle.where(nearer, high)
    winners = torch.arange(len(rows), device=rows.device), racing.byte().argmax(1)
    return Rays(rows, directions(high)[winners], high.where(racing.any(1), math.inf), wanted)
