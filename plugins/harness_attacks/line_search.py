"""The last step of a minimal attack: from a candidate to the real model's boundary."""

from collections.abc import Callable

import torch
from torch import Tensor

from harness.search import NORMS

# `accepts(images, rows)`: which of the candidates for these rows the real model confirms.
Accepts = Callable[[Tensor, Tensor], Tensor]

PRECISION = 1e-3
LONGEST_STRETCH = 2.0
# Together the steps across are about a fifth as long as the perturbation.
STEPS_ACROSS, STEP_GROWTH, MOMENTUM = 16, 1.3, 0.8


def onto_boundary(
    clean: Tensor,
    candidates: Tensor,
    rows: Tensor,
    accepts: Accepts,
    snap: Callable[[Tensor], Tensor] = lambda images: images,
) -> tuple[Tensor, Tensor]:
    """Scales each perturbation to the shortest that is accepted. Also says where one was.

    A candidate is usually close to the boundary, so the search gallops away from it before it
    bisects. Images pass through `snap` before they are tried. A failure is the clean image.
    """
    found, delta = clean.clone(), candidates - clean
    refused = clean.new_zeros(len(clean))
    accepted, scale = refused + torch.inf, refused + 1
    going, reach = torch.arange(len(clean), device=clean.device), PRECISION
    while len(going):
        tried = snap((clean[going] + scale[going].view(-1, 1, 1, 1) * delta[going]).clamp_(0, 1))
        won = accepts(tried, rows[going])
        found[going[won]] = tried[won]
        accepted[going[won]], refused[going[~won]] = scale[going[won]], scale[going[~won]]
        inward = torch.maximum(accepted - reach, (accepted + refused) / 2)
        scale = torch.where(accepted.isinf(), refused + reach, inward)
        wide = accepted - refused > 1.5 * PRECISION * accepted.clamp(PRECISION, 1)
        going, reach = (wide & (scale < LONGEST_STRETCH)).nonzero()[:, 0], 3 * reach
    return found, accepted.isfinite()


def across_boundary(
    clean: Tensor,
    candidates: Tensor,
    rows: Tensor,
    accepts: Accepts,
    uphill: Callable[[Tensor, Tensor], Tensor],
) -> Tensor:
    """Takes short steps along `uphill(images, rows)` from each candidate that is not accepted.

    Scaling is not enough, since a perturbation that grazes a corner of the wanted class misses it
    at every scale. Momentum keeps the steps from zigzagging there. A failure stays where it was.
    """
    l2 = NORMS["l2"]
    points, heading = candidates.clone(), torch.zeros_like(candidates)
    strides = PRECISION * l2.size(candidates - clean).view(-1, 1, 1, 1)
    going = torch.arange(len(clean), device=clean.device)
    for step in range(STEPS_ACROSS + 1):
        if len(going):
            going = going[~accepts(points[going], rows[going])]
        if not len(going) or step == STEPS_ACROSS:
            break
        heading[going] = MOMENTUM * heading[going] + l2.steepest(uphill(points[going], rows[going]))
        stride = STEP_GROWTH**step * strides[going] * l2.steepest(heading[going])
        points[going] = (points[going] + stride).clamp_(0, 1)
    points[going] = candidates[going]
    return points
