"""The last step of a minimal attack: to the real model's boundary, along the perturbation."""

from collections.abc import Callable

import torch
from torch import Tensor

# `accepts(images, rows)`: which of the candidates for these rows the real model confirms.
Accepts = Callable[[Tensor, Tensor], Tensor]

PRECISION = 1e-3
LONGEST_STRETCH = 2.0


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
