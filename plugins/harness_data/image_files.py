"""Image files as an array that is read only where it is indexed."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from harness import InputError, describe
from harness_data.lazy_images import LazyImages

SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
MOST_PIXELS = 80_000_000


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


class ImageFiles(LazyImages):
    def __init__(self, paths: Sequence[Path], channels: int | None = None) -> None:
        self._paths = paths
        super().__init__(len(paths), channels)

    def name(self, index: int) -> str:
        return str(self._paths[index])

    def read(self, index: int) -> Any:
        path = self._paths[index]
        try:
            with Image.open(path) as image:
                if image.width * image.height > MOST_PIXELS:
                    raise ValueError(f"it has more than {MOST_PIXELS:,} pixels")
                # In place, since a copy forgets the format, which says what white is.
                ImageOps.exif_transpose(image, in_place=True)
                return image
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            raise InputError(f"{path} cannot be read as an image: {describe(error)}") from error

    @cached_property
    def fingerprint(self) -> str:
        contents = hashlib.sha256(repr(self.shape).encode())
        for path in self._paths:
            contents.update(path.read_bytes())
        return contents.hexdigest()
