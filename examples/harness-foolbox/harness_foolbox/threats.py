"""A threat that is no norm ball."""

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Threat


class Frame(Threat):
    """Only the outer `width` pixels change, each by at most eps."""

    name = "frame"

    width: PositiveInt = 1

    def distance(self, images: Tensor, clean: Tensor) -> Tensor:
        change = (images - clean).abs()
        trespasses = self._inside(change).flatten(1).any(1)
        return change.flatten(1).amax(1).masked_fill(trespasses, torch.inf)

    def nearest(self, images: Tensor, clean: Tensor, eps: float) -> Tensor:
        change = (images - clean).clamp(-eps, eps)
        self._inside(change).zero_()
        return (clean + change).clamp(0, 1)

    def _inside(self, images: Tensor) -> Tensor:
        return images[..., self.width : -self.width, self.width : -self.width]
