"""Random changes of a patch, after Sparse-RS (Croce et al., 2022). Every colour is pure."""

import math

import torch
from torch import Tensor

from harness import Task
from harness_attacks.draws import uniform
from harness_patch.api import Places

# A window's area has halved after this share of the search, and is a third after twice that.
HALF_LIFE = 1 / 400


class Moves:
    def __init__(self, task: Task, area: float) -> None:
        """`area` is the share of the patch that the first window covers."""
        self.task, self.area, self.places = task, area, Places(task.images, task.eps)
        self.values = math.prod(self.places.patch_shape)
        self._order = uniform(task, self.values).argsort()
        self._span = torch.arange(self.places.side, device=task.images.device)

    def anywhere(self, count: int) -> Tensor:
        return (
            (uniform(self.task, count) * len(self.places)).long().clamp_(max=len(self.places) - 1)
        )

    def fresh(self, count: int) -> Tensor:
        """Patches of random blocks, whose size is random too."""
        channels, side, _ = self.places.patch_shape
        colours = uniform(self.task, count, channels, side, side).round_()
        sizes = (side + 1) ** uniform(self.task, 2, count, 1)
        down, across = (self._span / sizes.floor_()).long()
        colours = colours.gather(2, down[:, None, :, None].expand_as(colours))
        return colours.gather(3, across[:, None, None].expand_as(colours))

    def shifted(self, places: Tensor) -> Tensor:
        """A shift by one pixel or two is as likely as one by 10 to 20."""
        distance, turn = uniform(self.task, 2, len(places), 1)
        distance = max(self.places.down, self.places.across) ** distance
        angle = 2 * math.pi * turn
        shifts = torch.cat([angle.sin(), angle.cos()], 1).mul_(distance).round_().long()
        return self.places.at(self.places.corners(places) + shifts)

    def repainted(self, patches: Tensor, turns: Tensor, progress: float) -> Tensor:
        """A window takes another colour. Once that is one pixel, the values flip by `turns`."""
        count, channels, side, _ = patches.shape
        window = round(side * math.sqrt(self.area / (1 + progress / HALF_LIFE)))
        if window <= 1:
            flat, chosen = patches.flatten(1), self._order[turns % self.values, None]
            return flat.scatter(1, chosen, 1 - flat.gather(1, chosen)).view_as(patches)
        offsets = self._span - (uniform(self.task, 2, count, 1) * (side - window + 1)).long()
        down, across = (offsets >= 0) & (offsets < window)
        inside = down[:, None, :, None] & across[:, None, None]
        colours = uniform(self.task, count, channels, 1, 1).round_()
        unchanged = (colours.where(inside, patches) == patches).all((1, 2, 3), keepdim=True)
        return (colours - unchanged.to(colours)).abs_().where(inside, patches)
