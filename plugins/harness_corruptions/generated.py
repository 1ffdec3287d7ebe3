"""Corrupted images from the library imagecorruptions-imaug."""

import importlib.metadata
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from types import FunctionType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from harness import Data, InputError, ProbeTask, Split, describe, import_library, require
from harness.search import derive_seed, seeded
from harness_corruptions.names import SEVERITIES

LIBRARY = "imagecorruptions-imaug"
# All that decide the pixels, beside NumPy.
MODULES = ("cv2", "numba", "PIL", "scipy", "skimage")
SMALLEST_SIDE = 32
# These ignore NumPy's global generator.
TAKE_A_SEED = ("glass_blur", "impulse_noise")
MOST_BYTES_KEPT = 2**30

Levels = NDArray[np.uint8]


@dataclass
class _Kept:
    """One corruption of a run's images, by chunk, for the models after the first."""

    corruption: str = ""
    chunks: dict[int, Levels] = field(default_factory=dict)


_kept: WeakKeyDictionary[Split, _Kept] = WeakKeyDictionary()


def versions_for(data: Data) -> list[str]:
    """Of the libraries, once it is clear that they can corrupt these images."""
    if data.shape[0] not in (1, 3):
        raise InputError(f"corruptions need grey or RGB images, found {data.shape[0]} channels")
    require("imagecorruptions", f"{LIBRARY}>=1.1.5")
    try:
        version = importlib.metadata.version(LIBRARY)
        import_library("imagecorruptions")
    except importlib.metadata.PackageNotFoundError:
        raise InputError(
            f"this needs {LIBRARY}, and the package imagecorruptions has taken its place. "
            f"Uninstall that one, and install {LIBRARY}"
        ) from None
    except ImportError as error:
        raise InputError(
            f"{LIBRARY} does not import: {describe(error)}. On a machine without a display, "
            "replace opencv-python with opencv-python-headless"
        ) from error
    return [version, *(import_library(name).__version__ for name in MODULES)]


def generated_images(task: ProbeTask, corruption: str) -> Levels:
    """The chunk at each severity, as 8-bit NCHW. The draws depend on nothing of the model."""
    kept = _kept.get(task.data.test)
    if not kept or kept.corruption != corruption:
        kept = _kept[task.data.test] = _Kept(corruption)
    if (chunk := int(task.indices[0])) in kept.chunks:
        return kept.chunks[chunk]
    levels = task.images.mul(255).round().byte().numpy(force=True)
    made = np.stack(
        [
            corrupted(levels, corruption, severity, derive_seed(task.seed, corruption, severity))
            for severity in SEVERITIES
        ]
    )
    if (len(kept.chunks) + 1) * made.nbytes <= MOST_BYTES_KEPT:
        kept.chunks[chunk] = made
    return made


def corrupted(images: Levels, corruption: str, severity: int, seed: int) -> Levels:
    """Small images are mirrored outward and cut back, so that a blur keeps its size in pixels.

    Grey ones keep the green of the result, since a mean of the channels would calm the noise.
    """
    from imagecorruptions import corrupt

    channels, height, width = images.shape[1:]
    top, left = ((max(SMALLEST_SIDE - side, 0) + 1) // 2 for side in (height, width))
    padded = np.pad(images, [(0, 0), (0, 0), (top, top), (left, left)], "symmetric")
    coloured = np.repeat(padded, 3 // channels, axis=1).transpose(0, 2, 3, 1)

    frost = _frost_that_remembers()

    def one(image: Levels) -> Any:
        if corruption == "frost":
            return np.uint8(frost(image, severity))
        own = {"seed": np.random.randint(2**31)} if corruption in TAKE_A_SEED else {}
        return corrupt(np.ascontiguousarray(image), severity, corruption, **own)

    # The library reseeds numba, whose state cannot be put back but is each thread's own.
    with seeded(seed), ThreadPoolExecutor(1) as thread:
        made = np.stack([thread.submit(one, image).result() for image in coloured])
    cut = made.transpose(0, 3, 1, 2)[..., top : top + height, left : left + width]
    return np.asarray(cut if channels == 3 else cut[:, 1:2])


def _frost_that_remembers() -> Callable[[Levels, int], Any]:
    """The library's `frost` reads and resizes one of six photographs anew for each image.

    That takes as long as all other corruptions together. This is the same function, with an OpenCV
    of its own that does each once.
    """
    cv2, frost = import_library("cv2"), import_library("imagecorruptions.corruptions").frost
    resized: dict[object, Any] = {}

    def resize(photograph: Levels, **options: Any) -> Any:
        if (key := (id(photograph), *options.items())) not in resized:
            # With the photograph, whose id then stays its own.
            resized[key] = photograph, cv2.resize(photograph, **options)
        return resized[key][1]

    own = SimpleNamespace(**vars(cv2) | {"imread": cache(cv2.imread), "resize": resize})
    return FunctionType(frost.__code__, frost.__globals__ | {"cv2": own})
