"""JPEG round trips by Pillow, with exactly the pixels that a file for each image gives.

Setting up the codec costs more than coding a small image. Grey blocks are coded apart from each
other, so many planes can share one tall file. Colour would bleed across its seams.
"""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Levels = NDArray[np.uint8]

BLOCK = 8
TALLEST_FILE = 65_000


def round_trip(images: Levels, quality: int) -> Levels:
    """NCHW levels. Three channels are colour; any others are grey planes."""
    if images.shape[1] != 3:
        return _planes(images, quality)
    pictures = np.ascontiguousarray(images.transpose(0, 2, 3, 1))
    return np.stack([_file(each, quality) for each in pictures]).transpose(0, 3, 1, 2)


def _planes(planes: Levels, quality: int) -> Levels:
    height, width = planes.shape[2:]
    below = (0, 0), (0, -height % BLOCK), (0, 0)
    padded = np.pad(planes.reshape(-1, height, width), below, mode="edge")
    per_file = max(1, TALLEST_FILE // padded.shape[1])
    strips = [
        _file(padded[start : start + per_file].reshape(-1, width), quality)
        for start in range(0, len(padded), per_file)
    ]
    return np.concatenate(strips).reshape(padded.shape)[:, :height].reshape(planes.shape)


def _file(picture: Levels, quality: int) -> Levels:
    image, file = Image.fromarray(picture), io.BytesIO()
    image.save(file, "jpeg", quality=quality)
    # Straight to the decoder: opening the file would parse its header in Python, which is slow.
    return np.asarray(
        Image.frombytes(image.mode, image.size, file.getvalue(), "jpeg", image.mode, "")
    )
