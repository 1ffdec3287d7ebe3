"""Defenses that throw detail away, and the gradient with it."""

from functools import partial
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from harness import defense
from harness_defenses.jpeg_codec import round_trip
from harness_defenses.steps import Preprocessed, through_numpy

Quality = Annotated[int, Field(ge=1, le=100)]
Bits = Annotated[int, Field(ge=1, le=16)]


@defense(gradient=False)
def jpeg(model: nn.Module, *, quality: Quality = 75) -> nn.Module:
    """Saves each image as a JPEG and reads it back (Dziugaite et al., 2016)."""
    return Preprocessed(partial(through_numpy, step=partial(_compressed, quality=quality)), model)


@defense(gradient=False)
def bit_depth(model: nn.Module, *, bits: Bits = 4) -> nn.Module:
    """Rounds each pixel to fewer bits (Xu et al., 2018)."""
    return Preprocessed(partial(rounded, levels=2**bits - 1), model)


def rounded(images: Tensor, *, levels: int) -> Tensor:
    scaled = images * levels
    return scaled.round() / levels if scaled.requires_grad else scaled.round_().div_(levels)


def _compressed(images: NDArray[np.float32], *, quality: int) -> NDArray[np.float32]:
    # Cut off and not rounded, as in ART, so that the two give the same figures.
    levels = (images.clip(0, 1) * 255).astype(np.uint8)
    return np.divide(round_trip(levels, quality), 255, dtype=np.float32, order="C")
