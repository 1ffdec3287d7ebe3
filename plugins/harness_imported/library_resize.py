"""Leaves the resizing, cropping and padding of a named model's images to its own library."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from harness import InputError, Resize


@dataclass(frozen=True, kw_only=True)
class LibraryResize(Resize):
    """`transform` takes a picture in `mode` to CHW bytes. `settings` stand for it in keys."""

    by: str
    settings: str
    mode: str
    transform: Callable[[Image.Image], Any] = field(repr=False, compare=False)

    def resized(self, pixels: NDArray[Any]) -> NDArray[Any]:
        levels = pixels if pixels.dtype == np.uint8 else (pixels * 255).round().astype(np.uint8)
        picture = Image.fromarray(levels[0] if len(levels) == 1 else levels.transpose(1, 2, 0))
        found = np.asarray(self.transform(picture.convert(self.mode)))
        if found.shape[1:] != self.size:
            raise InputError(
                f"{self.by} gives each image a size of its own ({_text(found.shape[1:])} for one "
                f"of {_text(pixels.shape[1:])}), and a suite's images need one size. Choose it "
                f"under `data`, as in `size: {min(self.size)}`"
            )
        # Grey stays grey, and colour stays colour, whichever the model takes.
        return np.broadcast_to(found[: len(pixels)], (len(pixels), *self.size))

    def __str__(self) -> str:
        return f"resized to {_text(self.size)} by {self.by}"


def _text(size: tuple[int, ...]) -> str:
    return "×".join(map(str, size))
