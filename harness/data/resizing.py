"""Resizing, which happens only when the suite, the source or a named model asks for it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from harness.data.identity import image_id
from harness.storage.fingerprint import digest


@dataclass(frozen=True)
class Resize:
    """To `size` (height, width); with `shorter_side`, to that and then a crop of the centre."""

    size: tuple[int, int]
    shorter_side: int | None = None
    interpolation: str = "bilinear"

    def __call__(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """Resizes one CHW image of uint8 or float32. One that has the size is left alone."""
        return pixels if pixels.shape[1:] == tuple(self.size) else self.resized(pixels)

    def resized(self, pixels: NDArray[Any]) -> NDArray[Any]:
        """The step that a subclass replaces, to fit images to `size` in another way."""
        height, width = self.size
        scaled = self.size
        if self.shorter_side:
            sides = pixels.shape[1:]
            down, across = (self.shorter_side * side // min(sides) for side in sides)
            scaled = max(down, height), max(across, width)
        top, left = round((scaled[0] - height) / 2), round((scaled[1] - width) / 2)
        method = Image.Resampling[self.interpolation.upper()]
        planes = np.array([Image.fromarray(each).resize(scaled[::-1], method) for each in pixels])
        cropped = planes[:, top : top + height, left : left + width]
        return cropped if cropped.dtype == np.uint8 else cropped.clip(0, 1)

    def __str__(self) -> str:
        size = "×".join(map(str, self.size))
        if self.shorter_side:
            return f"resized to a shorter side of {self.shorter_side} and cropped to {size}"
        return f"resized to {size}"


class ResizedImages:
    """Resizes images as they are read. Images of mixed sizes are read through `one(index)`."""

    def __init__(self, images: Any, resize: Resize) -> None:
        self._images, self._resize = images, resize
        self.shape = (*images.shape[:2], *resize.size)
        # Whether any image that was read so far had another size.
        self.resized_any = False

    def __getitem__(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        return stack_images(list(map(self._fitted, self._originals(indices))), self.shape[1:])

    def with_ids(self, indices: NDArray[np.int64]) -> tuple[NDArray[Any], list[int]]:
        """Also the `image_id` of each as it came, from the same reading."""
        both = [(self._fitted(each), image_id(each)) for each in self._originals(indices)]
        return stack_images([each for each, _ in both], self.shape[1:]), [id_ for _, id_ in both]

    def _originals(self, indices: NDArray[np.int64]) -> Iterator[NDArray[Any]]:
        read = getattr(self._images, "one", lambda index: self._images[np.array([index])][0])
        return map(read, indices)

    def _fitted(self, image: NDArray[Any]) -> NDArray[Any]:
        self.resized_any |= image.shape[1:] != self.shape[2:]
        return self._resize(image)

    @property
    def fingerprint(self) -> str:
        return digest(self._images, repr(self._resize))


def stack_images(images: list[NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any]:
    """One array of uint8, or of float32 if any image has more than 8 bits."""
    if any(image.dtype != np.uint8 for image in images):
        images = [each / np.float32(255) if each.dtype == np.uint8 else each for each in images]
    return np.stack(images) if images else np.empty((0, *shape), np.uint8)
