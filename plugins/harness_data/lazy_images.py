"""Images that are read one at a time, and only when they are needed."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from harness import InputError, as_pixels, stack_images
from harness_data.bit_depth import common_white, has_own_scale, is_deep, scaled_by_format, scaled_to

GREY_MODES = {"1", "L", "LA"}
IMAGES_SEEN_FOR_COLOUR = 32


class LazyImages(ABC):
    """Images are grey only if `channels` says so, or if every one of a spread of them is."""

    def __init__(self, count: int, channels: int | None = None, layout: Any = None) -> None:
        self._count, self._layout = count, layout
        self._whites: dict[np.dtype[Any], int] = {}
        self._converts = channels is not None
        spread = range(0, count, 1 + count // IMAGES_SEEN_FOR_COLOUR)
        self._channels = channels or max(len(self._pixels(index, None)) for index in spread)
        self.shape = (count, *self.one(0).shape)

    @abstractmethod
    def read(self, index: int) -> Any:
        """A PIL image, or an array of pixels."""

    @abstractmethod
    def name(self, index: int) -> str:
        """What a message calls the image."""

    def __getitem__(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        images = [self.one(index) for index in indices]
        for index, image in zip(indices, images, strict=True):
            if image.shape != self.shape[1:]:
                found, first = ("×".join(map(str, each[-2:])) for each in (image.shape, self.shape))
                raise InputError(
                    f"{self.name(index)} is {found}, where {self.name(0)} is {first}. "
                    "Set data.size to resize all images"
                )
        return stack_images(images, self.shape[1:])

    def one(self, index: int) -> NDArray[Any]:
        """One CHW image at its own size."""
        pixels = self._pixels(index, self._channels if self._converts else None)
        if len(pixels) not in (1, self._channels):
            raise InputError(f"{self.name(index)} is in colour among grey images. Set channels")
        return np.broadcast_to(pixels, (self._channels, *pixels.shape[1:]))

    def _pixels(self, index: int, channels: int | None) -> Any:
        """Transparency is dropped, and more than 8 bits of grey become float32."""
        image = self.read(int(index))
        if isinstance(image, Image.Image) and not is_deep(image):
            converted = image.convert("L" if channels == 1 or image.mode in GREY_MODES else "RGB")
            return np.atleast_3d(np.asarray(converted)).transpose(2, 0, 1)
        try:
            values = scaled_by_format(image)
            if values is None:
                values = np.asarray(image)
                if not has_own_scale(values.dtype):
                    values = scaled_to(self._white(values.dtype), values)
            return as_pixels(values[None], self._layout, whole_set=False)[0]
        except InputError as error:
            raise InputError(f"{self.name(index)}: {error}") from None

    def _white(self, dtype: np.dtype[Any]) -> int:
        """One value for all images of a type, so that a dark one is scaled like the others."""
        if dtype not in self._whites:
            images = map(self.read, range(self._count))
            arrays = (np.asarray(image) for image in images if scaled_by_format(image) is None)
            self._whites[dtype] = common_white(each for each in arrays if each.dtype == dtype)
        return self._whites[dtype]
