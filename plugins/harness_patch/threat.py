"""The threat `patch`."""

import math
from collections.abc import Sequence
from typing import ClassVar

import torch
from pydantic import field_validator
from torch import Tensor

from harness import InputError, Threat
from harness.search import Region
from harness_patch.places import Places


class Patch(Threat):
    """One square of side eps, anywhere in the image, takes any colours."""

    name = "patch"
    eps_name = "side"
    units: ClassVar = {"eps": " px"}

    @field_validator("eps")
    @classmethod
    def _whole(cls, eps: tuple[float, ...]) -> tuple[float, ...]:
        if any(side % 1 for side in eps):
            raise ValueError("a patch's budget is its side in pixels, so expected whole numbers")
        return eps

    def check(self, shape: Sequence[int]) -> None:
        height, width = shape[1:]
        if (side := max(self.eps)) > min(height, width):
            raise InputError(
                f"a patch of side {side:g} is larger than the images, which are {height}×{width}: "
                f"expected at most {min(height, width)}",
                option="eps",
            )

    def allows_any_image(self, shape: Sequence[int]) -> float:
        return shape[1] if shape[1] == shape[2] else math.inf

    def distance(self, images: Tensor, clean: Tensor) -> Tensor:
        """The side of the smallest square that covers every changed pixel."""
        changed = (images != clean).any(1)
        return torch.maximum(_extent(changed.any(1)), _extent(changed.any(2))).to(images.dtype)

    def nearest(self, images: Tensor, clean: Tensor, eps: float) -> Tensor:
        clipped = images.clamp(0, 1)
        saved = (clipped - clean) * (2 * images - clipped - clean)
        return Places(clean, eps).best_of(clipped, clean, saved)

    def around(self, clean: Tensor, eps: float) -> Region:
        return PatchRegion(self, clean, eps)

    def random(self, like: Tensor, eps: float, generator: torch.Generator | None = None) -> Tensor:
        """Noise in one square, in any place with the same chance."""
        places, count = Places(like, eps), len(like)
        chosen = torch.randint(len(places), (count,), generator=generator, device=like.device)
        noise = like.new_empty(count, *places.patch_shape).uniform_(-1, 1, generator=generator)
        return places.pasted(torch.zeros_like(like), chosen, noise)

    def in_8_bits(self, images: Tensor, clean: Tensor, eps: float | None) -> tuple[Tensor, ...]:
        """Saving a resized image rounds all its pixels, and that is none of the attacker's work."""
        saved, _, _ = super().in_8_bits(clean, clean, eps)
        rounded, _, _ = super().in_8_bits(images, clean, eps)
        distances = self.distance(rounded, saved).double()
        return rounded, distances, distances <= (math.inf if eps is None else eps)


class PatchRegion(Region):
    def step(self, images: Tensor, gradient: Tensor, size: float | Tensor) -> Tensor:
        """A `size` of eps spans all colours. The square goes where the gradient promises most."""
        gradient, clean = gradient.nan_to_num(0, 0, 0), self.clean
        size = size.view(-1, 1, 1, 1) if isinstance(size, Tensor) else size
        stepped = (images + gradient.sign() * size / max(self.eps, 1)).clamp_(0, 1)
        return Places(clean, self.eps).best_of(stepped, clean, (stepped - clean).mul_(gradient))


def _extent(marked: Tensor) -> Tensor:
    """The length from each row's first mark to its last."""
    return ((marked.cumsum(1) > 0) & (marked.flip(1).cumsum(1).flip(1) > 0)).sum(1)
