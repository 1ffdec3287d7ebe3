"""The one input space: NCHW pixels in [0, 1]."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from harness.records.errors import InputError

CHANNELS = (1, 3, 4)


def as_pixels(
    images: NDArray[Any], layout: Literal["nchw", "nhwc"] | None = None, *, whole_set: bool = True
) -> NDArray[Any]:
    """NCHW, as uint8 or as float32 in [0, 1]. Refuses what it would have to guess."""
    images = _channels_first(images, layout)
    if whole_set and images.dtype.kind in "ui" and images.max() == 1:
        raise InputError(
            "the pixels are the integers 0 and 1, which as 8-bit values are all black. "
            "Save them as floats, or scale them to 0 and 255"
        )
    return images if images.dtype == np.uint8 else _scaled(images)


def _channels_first(images: NDArray[Any], layout: str | None) -> NDArray[Any]:
    if images.ndim == 2 and images.size:
        raise InputError(_about_flat_images(images.shape))
    if images.ndim not in (3, 4) or not images.size:
        raise InputError(f"expected images shaped NHW, NHWC or NCHW, found shape {images.shape}")
    if images.ndim == 3:
        return images[:, None]
    if layout is None:
        first, last = images.shape[1] in CHANNELS, images.shape[3] in CHANNELS
        if first and last and (images.shape[1] == 4) != (images.shape[3] == 4):
            first, last = images.shape[1] != 4, images.shape[3] != 4
        if first == last:
            raise InputError(
                f"the shape {images.shape} is ambiguous: the channels could be first or last. "
                "Set layout to nchw or nhwc"
            )
        layout = "nchw" if first else "nhwc"
    return images if layout == "nchw" else images.transpose(0, 3, 1, 2)


def _about_flat_images(shape: tuple[int, ...]) -> str:
    values = shape[1]
    squares = ((channels, math.isqrt(values // channels)) for channels in (1, 3))
    fitting = (f"{depth}, {side}, {side}" for depth, side in squares if depth * side**2 == values)
    return (
        f"the images are flat, with {values} values each and no height or width: found shape "
        f"{shape}. Reshape them, as in images.reshape(-1, {next(fitting, 'C, H, W')}). If the "
        "model wants flat input, put torch.nn.Flatten() in front of it"
    )


def _scaled(images: NDArray[Any]) -> NDArray[Any]:
    if images.dtype.type is np.uint16:
        return images.astype(np.float32) / 65535
    if images.dtype.kind not in "buif":
        raise InputError(f"expected numbers as pixels, found {images.dtype}")
    low, high = float(images.min()), float(images.max())
    if not np.isfinite([low, high]).all():
        raise InputError("expected finite pixels, found NaN or infinity")
    if low > -1e-6 and high < 1 + 1e-6:
        images = images.astype(np.float32, copy=False)
        return images if low >= 0 and high <= 1 else images.clip(0, 1)
    if low >= 0 and high <= 255 and (images == images.round()).all():
        return images.astype(np.uint8)
    raise InputError(
        f"expected pixels in [0, 1] or whole numbers up to 255, found {low:.3g} to {high:.3g}. "
        "If they are already normalised, give the raw images and set `normalize` on the model"
    )


def round_to_8_bits(images: Tensor) -> Tensor:
    return (images * 255).round() / 255
