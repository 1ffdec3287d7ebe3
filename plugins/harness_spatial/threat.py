"""The threat of Engstrom et al.: a rotation and a translation."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from harness import InputError, Number, Transformation

HALF_A_TURN = 180


class Spatial(Transformation):
    """A turn of up to eps degrees about the centre, then up to `shift` pixels each way."""

    name = "spatial"
    eps_name = "angle"
    units: ClassVar = {"eps": "°", "shift": " px"}

    shift: Annotated[Number, Field(ge=0)] = 0

    @property
    def scale_invariant(self) -> bool:
        return not self.shift

    def limits(self, eps: float) -> dict[str, float]:
        return {"angle": eps, "right": self.shift, "down": self.shift}

    def render(self, images: Tensor, parameters: Tensor) -> Tensor:
        """A positive angle turns anticlockwise. One bilinear resampling, with black around."""
        height, width = images.shape[2:]
        angle, right, down = parameters[:, :, None, None].unbind(1)
        cos, sin = angle.deg2rad().cos(), angle.deg2rad().sin()
        # Each pixel's source lies where the shift and then the turn are undone.
        x = _from_the_centre(width, images) - right
        y = _from_the_centre(height, images)[:, None] - down
        # In planes, which takes a third of the time of `affine_grid`. The edges are at ±1.
        by_column = torch.stack([cos * x / width, sin * x / height], 1)
        by_row = torch.stack([-sin * y / width, cos * y / height], 1)
        sources = by_column.mul(2) + by_row.mul(2)
        return functional.grid_sample(images, sources.permute(0, 2, 3, 1), align_corners=False)

    def check(self, shape: Sequence[int]) -> None:
        if self.eps[-1] > HALF_A_TURN:
            message = f"expected at most {HALF_A_TURN} degrees, found {self.eps[-1]:g}"
            raise InputError(message, option="eps")
        if self.shift >= min(shape[1:]):
            raise InputError(
                f"a shift of {self.shift:g} pixels moves an image of {shape[1]}×{shape[2]} "
                "out of sight",
                option="shift",
            )
        super().check(shape)


def _from_the_centre(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=like.dtype, device=like.device) - (count - 1) / 2
