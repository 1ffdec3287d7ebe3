"""JPEG round trips of whole batches, with exactly the pixels that a file for each image gives.

Setting up the codec costs more than coding a small image. Grey blocks are coded apart from each
other, so many planes can share one tall file. Colour would bleed across its seams, so for small
images the steps around the codec are done here, with libjpeg's own constants and rounding.
"""

import io
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

Levels = NDArray[np.uint8]

BLOCK = 8
TALLEST_FILE = 65_000
# libjpeg treats narrower images in another way, and larger ones are quicker one by one.
FEWEST_COLUMNS, MOST_PIXELS = 5, 64 * 64
# In 65,536ths, so that every sum is exact in float32. The last column rounds.
TO_YCBCR = [
    [19595, 38470, 7471, 32768],
    [-11059, -21709, 32768, 32767],
    [32768, -27439, -5329, 32767],
]
CHROMA_TO_RGB = [[0, 91881, 32768], [-22554, -46802, 32768], [116130, 0, 32768]]


def round_trip(images: Levels, quality: int) -> Levels:
    """NCHW levels. Three channels are colour; any others are grey planes."""
    _, channels, height, width = images.shape
    if channels != 3:
        return _planes(images, quality=quality)
    if width >= FEWEST_COLUMNS and height * width <= MOST_PIXELS:
        return _small_colour(torch.from_numpy(images).float(), quality).byte().numpy()
    pictures = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
    return np.stack([_file(each, quality=quality) for each in pictures]).transpose(0, 3, 1, 2)


def _small_colour(images: Tensor, quality: int) -> Tensor:
    height, width = images.shape[2:]
    luma, chroma = _mixed(images, TO_YCBCR).split([1, 2], 1)
    chroma = functional.pad(chroma, (0, -width % (2 * BLOCK), 0, height % 2), mode="replicate")
    rows = chroma[:, :, ::2] + chroma[:, :, 1::2]
    halved = _floored((rows[..., ::2] + rows[..., 1::2]) / 4, (1 / 4, 2 / 4)) + 128

    def coded(planes: Tensor, **settings: Any) -> Tensor:
        return torch.from_numpy(_planes(planes.byte().numpy(), **settings)).float()

    halved = coded(halved, qtables=[_chroma_table(quality)])[..., : (width + 1) // 2] - 128
    doubled = functional.interpolate(halved, scale_factor=2, mode="bilinear")
    chroma = _floored(doubled, (8 / 16, 7 / 16))[..., :height, :width]
    return _mixed(chroma, CHROMA_TO_RGB).add_(coded(luma, quality=quality)).clamp_(0, 255)


def _mixed(planes: Tensor, matrix: list[list[int]]) -> Tensor:
    first, *others, rounding = torch.tensor(matrix).T[..., None, None] / 2**16
    mixed = torch.addcmul(rounding, first, planes[:, :1])
    for place, weights in enumerate(others, 1):
        mixed.addcmul_(weights, planes[:, place, None])
    return mixed.floor_()


def _floored(planes: Tensor, biases: tuple[float, float]) -> Tensor:
    """Even and odd columns round differently, which cancels their drift."""
    return planes.add_(torch.tensor(biases).repeat(planes.shape[3] // 2)).floor_()


@cache
def _chroma_table(quality: int) -> list[int]:
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "jpeg", quality=quality)
    saved: Any = Image.open(file)
    return list(saved.quantization[1])


def _planes(planes: Levels, **settings: Any) -> Levels:
    height, width = planes.shape[2:]
    below = (0, 0), (0, -height % BLOCK), (0, 0)
    padded = np.pad(planes.reshape(-1, height, width), below, mode="edge")
    per_file = max(1, TALLEST_FILE // padded.shape[1])
    strips = [
        _file(padded[start : start + per_file].reshape(-1, width), **settings)
        for start in range(0, len(padded), per_file)
    ]
    return np.concatenate(strips).reshape(padded.shape)[:, :height].reshape(planes.shape)


def _file(picture: Levels, **settings: Any) -> Levels:
    image, file = Image.fromarray(picture), io.BytesIO()
    image.save(file, "jpeg", **settings)
    # Straight to the decoder: opening the file would parse its header in Python, which is slow.
    return np.asarray(
        Image.frombytes(image.mode, image.size, file.getvalue(), "jpeg", image.mode, "")
    )
