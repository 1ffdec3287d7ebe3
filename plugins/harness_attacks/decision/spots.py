"""Under L2: leaves a local minimum by adding a small, strong spot to the ray.

A robust model may ignore faint changes to a region and yield to a strong one. No normal shows that.
"""

import torch
from torch import Tensor
from torch.nn import functional

from harness_attacks.decision.race import race
from harness_attacks.decision.rays import Rays, Space
from harness_attacks.draws import uniform

RACES, SPOTS = 6, 48
SPOT_QUERIES = RACES * SPOTS
# A spot's length beside the ray's, and its usual width as a share of the image's side.
STRENGTH, WIDTH = 0.6, 0.04
# A spot may lengthen its ray this much, since the ray has yet to adapt to it.
LENIENCE = 1.02


def add_spots(space: Space, rays: Rays) -> Rays:
    """Each race starts from the last one's winner. The radius is infinite where no spot won."""
    latest = rays[torch.arange(len(rays.rows), device=rays.rows.device)]
    radii, spotted = LENIENCE * rays.radii, torch.zeros_like(rays.rows, dtype=torch.bool)
    toward_the_far_end = 1 - 2 * space.task.images[rays.rows, None]
    racing = rays.wanted.new_ones(len(rays.rows), SPOTS)
    for _ in range(RACES):
        spots = _of_length(_bells(space) * toward_the_far_end, STRENGTH * latest.radii)
        deltas = _of_length(spots.add_(space.deltas(latest)[:, None]), radii)
        raced = race(space, rays.rows, rays.wanted, deltas, racing)
        won = raced.radii.isfinite()
        latest[won], radii, spotted = raced[won], raced.radii.minimum(radii), spotted | won
    latest.radii[~spotted] = torch.inf
    return latest


def _bells(space: Space) -> Tensor:
    def along(size: int) -> Tensor:
        centres, widths = uniform(space.task, 2, SPOTS, 1, 1)
        places = torch.linspace(0, 1, size, device=centres.device)
        return torch.exp(-((places - centres) / (WIDTH * (0.5 + widths))).square() / 2)

    return along(space.shape[1])[..., None] * along(space.shape[2])[..., None, :]


def _of_length(deltas: Tensor, lengths: Tensor) -> Tensor:
    units = functional.normalize(deltas.flatten(2), dim=2)
    return (units * lengths[:, None, None]).view_as(deltas)
