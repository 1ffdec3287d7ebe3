"""Recognises an image by its pixels as the source gave them, whatever its file is called."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def image_id(pixels: NDArray[Any]) -> int:
    """64 bits for a CHW image. Its 8-bit levels as floats, or its grey as colour, get the same."""
    if len(pixels) > 1 and all(np.array_equal(pixels[0], plane) for plane in pixels[1:]):
        pixels = pixels[:1]
    if pixels.dtype != np.uint8:
        levels = pixels * np.float32(255)
        if np.abs(levels - (whole := levels.round())).max() < 1e-4:
            pixels = whole.astype(np.uint8)
    content = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes())
    return int.from_bytes(content.digest()[:8], signed=True)
