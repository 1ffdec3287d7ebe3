"""Image files as an array that is read only where it is indexed."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from harness import InputError, describe, stack_images

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
GREY_MODES = {"1", "L", "LA", "I", "I;16", "I;16B"}
IMAGES_SEEN_FOR_COLOUR = 64


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


class ImageFiles:
    """Images are grey only if `channels` says so, or if every one of a spread of them is."""

    def __init__(self, paths: Sequence[Path], channels: int | None = None) -> None:
        self._paths, self._converts = paths, channels is not None
        if channels is None:
            spread = paths[:: 1 + len(paths) // IMAGES_SEEN_FOR_COLOUR]
            channels = 1 if all(_open(path).mode in GREY_MODES for path in spread) else 3
        self.shape = (len(paths), channels, *_open(paths[0]).size[::-1])

    def __getitem__(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        images = [self.one(index) for index in indices]
        for index, image in zip(indices, images, strict=True):
            if image.shape != self.shape[1:]:
                found, first = ("×".join(map(str, each[-2:])) for each in (image.shape, self.shape))
                raise InputError(
                    f"{self._paths[index]} is {found}, where {self._paths[0]} is {first}. "
                    "Set data.size to resize all images"
                )
        return stack_images(images, self.shape[1:])

    def one(self, index: int) -> NDArray[Any]:
        """One image at its own size. Transparency is dropped, and 16 bits become float32."""
        path, channels = self._paths[index], self.shape[1]
        image = _open(path)
        if channels == 1 and image.mode not in GREY_MODES and not self._converts:
            raise InputError(f"{path} is in colour among grey images. Set channels to 1 or 3")
        deep = image.mode.startswith("I")
        image = image.convert("F" if deep else "L" if channels == 1 else "RGB")
        pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
        pixels = (pixels / np.float32(65535)).clip(0, 1) if deep else pixels
        return np.broadcast_to(pixels, (channels, image.height, image.width))

    @cached_property
    def fingerprint(self) -> str:
        contents = hashlib.sha256(repr(self.shape).encode())
        for path in self._paths:
            contents.update(path.read_bytes())
        return contents.hexdigest()


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image) or image
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image: {describe(error)}") from error
