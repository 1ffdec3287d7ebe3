"""Defenses that throw detail away, and the gradient with it."""

import io
from functools import partial
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field
from torch import Tensor, nn

from harness import defense
from harness_defenses.steps import Preprocessed, through_numpy

Quality = Annotated[int, Field(ge=1, le=100)]
Bits = Annotated[int, Field(ge=1, le=16)]
JPEG_BLOCK = 8
TALLEST_JPEG = 65_000


@defense(gradient=False)
def jpeg(model: nn.Module, *, quality: Quality = 75) -> nn.Module:
    """Saves each image as a JPEG and reads it back (Dziugaite et al., 2016)."""
    return Preprocessed(partial(through_numpy, step=partial(_compressed, quality=quality)), model)


@defense(gradient=False)
def bit_depth(model: nn.Module, *, bits: Bits = 4) -> nn.Module:
    """Rounds each pixel to fewer bits (Xu et al., 2018)."""
    return Preprocessed(partial(_rounded, levels=2**bits - 1), model)


def _rounded(images: Tensor, *, levels: int) -> Tensor:
    scaled = images * levels
    return scaled.round() / levels if scaled.requires_grad else scaled.round_().div_(levels)


def _compressed(images: NDArray[np.float32], *, quality: int) -> NDArray[np.float32]:
    # Cut off and not rounded, as in ART, so that the two give the same figures.
    levels = (images.clip(0, 1) * 255).astype(np.uint8)
    if images.shape[1] == 3:
        colour = np.ascontiguousarray(levels.transpose(0, 2, 3, 1))
        levels = np.stack([_round_trip(each, quality) for each in colour]).transpose(0, 3, 1, 2)
    else:
        levels = _grey_round_trip(levels.reshape(-1, *images.shape[2:]), quality)
    return np.divide(levels.reshape(images.shape), 255, dtype=np.float32, order="C")


def _grey_round_trip(planes: NDArray[np.uint8], quality: int) -> NDArray[np.uint8]:
    """Grey blocks are coded apart from each other, so many planes can share one tall file."""
    count, height, width = planes.shape
    padded = np.pad(planes, ((0, 0), (0, -height % JPEG_BLOCK), (0, 0)), mode="edge")
    per_file = max(1, TALLEST_JPEG // padded.shape[1])
    strips = [
        _round_trip(padded[start : start + per_file].reshape(-1, width), quality)
        for start in range(0, count, per_file)
    ]
    return np.concatenate(strips).reshape(padded.shape)[:, :height]


def _round_trip(picture: NDArray[np.uint8], quality: int) -> NDArray[np.uint8]:
    image, file = Image.fromarray(picture), io.BytesIO()
    image.save(file, "jpeg", quality=quality)
    # Straight to the decoder: opening the file would parse its header in Python, which is slow.
    return np.asarray(
        Image.frombytes(image.mode, image.size, file.getvalue(), "jpeg", image.mode, "")
    )
