"""What value is white. A format or a type says so, or else a whole set: never one image."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, TiffImagePlugin

from harness import InputError

WHITE_8, WHITE_16 = 2**8 - 1, 2**16 - 1
TIFF_SIGNED, TIFF_WHITE_IS_ZERO = 2, 0


def is_deep(image: Image.Image) -> bool:
    """Whether it is grey with more than 8 bits."""
    return image.mode.startswith(("I", "F"))


def has_own_scale(dtype: np.dtype[Any]) -> bool:
    return dtype.type in (np.uint8, np.uint16) or dtype.kind not in "uif"


def scaled_by_format(image: Any) -> NDArray[np.float32] | None:
    """A deep image in [0, 1], if its file says what white is."""
    if not (isinstance(image, Image.Image) and image.mode.startswith("I")):
        return None
    if image.format == "PPM":  # Pillow stretches any maxval above 255 to 16 bits.
        return np.asarray(image, np.float32) / np.float32(WHITE_16)
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return None
    bits: int = image.tag_v2[TiffImagePlugin.BITSPERSAMPLE][0]
    if bits > 16:  # 32 bits are a container for smaller numbers, and are never filled.
        return None
    signed = TIFF_SIGNED in image.tag_v2.get(TiffImagePlugin.SAMPLEFORMAT, ())
    levels: NDArray[np.float32] = np.asarray(image, np.float32) / (2 ** (bits - signed) - 1)
    inverted = image.tag_v2.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == TIFF_WHITE_IS_ZERO
    return np.float32(1) - levels if inverted else levels


def common_white(images: Iterable[NDArray[Any]]) -> int:
    """For images of one type that has no scale of its own. Reads only until it is settled."""
    white = 1
    for image in images:
        brightest = image.max(initial=0)
        if image.dtype == np.int32:  # Pillow's and torchvision's holder of 8 and 16 bits alike.
            if brightest > WHITE_8:
                return WHITE_16
            white = WHITE_8 if brightest > 1 else white
        elif (image != image.round()).any():
            return 1
        elif brightest > 1:
            return WHITE_8
    return white


def scaled_to(white: int, image: NDArray[Any]) -> NDArray[Any]:
    """The image in the type that stands for `white`."""
    whole = bool((image == image.round()).all())
    low, high = image.min(initial=0), image.max(initial=0)
    if white > 1 and whole and low >= 0 and high <= white:
        return image.astype(np.uint8 if white == WHITE_8 else np.uint16)
    if low >= 0 and high <= WHITE_8 and (white > 1 or (whole and high > 1)):
        others = "lie in [0, 1]" if white == 1 else f"are whole numbers up to {white}"
        found = "whole numbers" if whole else "fractions"
        raise InputError(
            f"its pixels are {found} up to {high:.3g}, where those of other images {others}. "
            "Give all images on one scale"
        )
    return image


def depth_notices(images: NDArray[Any]) -> tuple[str, ...]:
    if images.dtype.type is not np.uint16 or images.max() > WHITE_8:
        return ()
    return (
        f"The images are uint16, so white is {WHITE_16:,}, but no pixel is above {images.max()}. "
        "If they hold 8-bit values, give them as uint8.",
    )
