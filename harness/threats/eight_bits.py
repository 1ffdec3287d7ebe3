"""The nearest 8-bit images within a budget. The judge and the PNG export share this."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
BALLS = ("linf", "l2", "l1", "l0")
POWERS = {"l1": 1, "l2": 2}
# In levels: how far float32 can put a pixel from the level that it stands for.
DRIFT = 1e-4


def nearest_8_bit(images: Array, clean: Array, norm: str, eps: ArrayLike) -> Array:
    """One for each image, as float32. Where a budget holds none, it comes back outside that."""
    if norm not in BALLS:
        return toward_clean(images, clean)
    levels, origin = _levels(images), _levels(clean)
    nearest, reach = (
        levels.round(),
        (1 if norm == "l0" else 255) * np.broadcast_to(eps, len(levels)),
    )
    for row in np.flatnonzero(~within(_sizes(nearest - origin, norm), reach)):
        inner = _inner(levels[row], origin[row])
        if norm in POWERS:
            budget = reach[row] ** POWERS[norm]
            _give_way(nearest[row], inner, levels[row], origin[row], POWERS[norm], budget)
        elif norm == "linf":
            beyond = ~within(np.abs(nearest[row] - origin[row]), reach[row])
            nearest[row][beyond] = inner[beyond]
    return np.asarray(nearest.astype(np.float32) / np.float32(255))


def toward_clean(images: Array, clean: Array) -> Array:
    """For a threat whose shape is unknown. No pixel's change grows, so it should stay allowed."""
    return np.asarray(_inner(_levels(images), _levels(clean)).astype(np.float32) / np.float32(255))


def _inner(levels: Array, origin: Array) -> Array:
    """Of the two levels around each pixel, the one nearer the clean image."""
    return np.asarray(origin.round().clip(np.floor(levels), np.ceil(levels)))


def distance_in_8_bits(images: Array, clean: Array, norm: str) -> Array:
    """Free of the error with which float32 holds a level, so that 8 levels are exactly 8/255."""
    sizes = _sizes(_levels(images) - _levels(clean), norm)
    return sizes if norm == "l0" else sizes / 255


def within(distances: Array, eps: ArrayLike) -> Array:
    return np.asarray(distances <= np.multiply(eps, 1 + 1e-6))


def _levels(images: Array) -> Array:
    levels = np.multiply(images, 255, dtype=np.float64)
    whole = levels.round()
    return np.where(np.abs(levels - whole) < DRIFT, whole, levels)


def _sizes(delta: Array, norm: str) -> Array:
    if norm == "l0":
        return np.asarray((delta != 0).any(1).sum((1, 2)))
    order = POWERS.get(norm, np.inf)
    return np.asarray(np.linalg.norm(delta.reshape(len(delta), -1), order, axis=1))


def _give_way(
    nearest: Array, inner: Array, levels: Array, origin: Array, power: int, budget: float
) -> None:
    """Rounds pixels inward until the image fits: first those that save most for the least error."""
    spent = np.abs(nearest - origin) ** power
    saved = (spent - np.abs(inner - origin) ** power).ravel()
    error = (np.square(inner - levels) - np.square(nearest - levels)).ravel()
    pixels = np.flatnonzero(saved > 0)
    pixels = pixels[np.argsort(error[pixels] / saved[pixels], kind="stable")]
    pixels = pixels[: 1 + np.searchsorted(saved[pixels].cumsum(), spent.sum() - budget)]
    nearest.flat[pixels] = inner.flat[pixels]


def as_saved(images: Array, clean: Array, norm: str, eps: float, *, is_minimal: bool) -> Array:
    """The 8-bit images whose verdict a row gives.

    A minimal attack's one unit serves every budget. So where plain rounding would leave this one,
    its image is rounded within its own distance.
    """
    if not is_minimal:
        return nearest_8_bit(images, clean, norm, eps)
    plain = nearest_8_bit(images, clean, norm, np.inf)
    fits = within(distance_in_8_bits(plain, clean, norm), eps)
    return nearest_8_bit(
        images, clean, norm, np.where(fits, np.inf, distance_in_8_bits(images, clean, norm))
    )
