"""The shapes on which the libraries' Square attacks can place their windows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from harness_libraries.rows import warn

if TYPE_CHECKING:
    from harness import Setting, Task

FIRST_SHARE = 0.8
# Under L2 and L1 they start from a grid of tiles, each a fifth of the height.
TILES = 5


@dataclass(frozen=True)
class Square:
    """One library's Square. Its first window covers the share `p_init` of the image.

    tiles_fit: whether its starting grid stays inside an image of this height and width.
    spare: how much shorter than the image's sides a window must be.
    cuts_windows: the norms under which a window that is too large does no harm.
    """

    tiles_fit: Callable[[int, int], bool]
    spare: int = 0
    cuts_windows: tuple[str, ...] = ()

    def lacks(self, shape: Sequence[int], norm: str, share: float | None = None) -> str | None:
        """What it needs and these images do not offer, if anything."""
        height, width = shape[-2:]
        found = f"found {height}×{width}"
        if norm != "linf" and (height < TILES or not self.tiles_fit(height, width)):
            return f"images that its starting grid of {TILES} rows of tiles fits, {found}"
        if norm in self.cuts_windows:
            return None
        side = _window(share or 0, height, width, norm) + self.spare
        if side > min(height, width):
            cause = f" for a p_init of {share:g}" if share else ""
            return f"images of at least {side}×{side}{cause}, {found}"
        return None

    def need(self, setting: "Setting") -> str | None:
        shape, norm = setting.data.shape, setting.threat.norm
        return self.lacks(shape, norm) or self.lacks(shape, norm, setting.options.p_init)

    def first_share(self, task: "Task") -> float:
        """The library's `p_init`, or that of the largest window that fits."""
        shape, norm = task.images.shape[-2:], task.norm.name
        smaller = (side**2 / math.prod(shape) for side in range(min(shape), 0, -1))
        shares = (FIRST_SHARE, *(share for share in smaller if share < FIRST_SHARE))
        return next((each for each in shares if not self.lacks(shape, norm, each)), FIRST_SHARE)

    def fit(self, member: Any, task: "Task") -> bool:
        """Fits the Square of an ensemble to the images, or notes why it must be left out."""
        member.p_init = self.first_share(task)
        if missing := self.lacks(task.images.shape, task.norm.name):
            warn(task, f"Square was left out: it needs {missing}")
        return not missing


def _window(share: float, height: int, width: int, norm: str) -> int:
    side = round(math.sqrt(share * height * width))
    return max(side, 1) if norm == "linf" else max(side, 3) | 1


def centred_tiles_fit(height: int, width: int) -> bool:
    """Croce's grid is centred for five tiles, but holds as many as would fit from the corner.

    A tile of one pixel that falls off the image is dropped without an error.
    """
    tile = height // TILES
    return tile == 1 or (height % TILES) // 2 <= min(height % tile, width % tile) or width < tile
