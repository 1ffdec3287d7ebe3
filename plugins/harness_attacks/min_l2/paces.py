"""How a walk's steps and noise fade from its start to its end."""

import math
from collections.abc import Callable
from typing import NamedTuple

from harness_attacks.min_l2.walk import Step

# The noise ends at this share of a walk.
NOISY_SHARE = 0.85


class Pace(NamedTuple):
    """shrinks: the first step's and the last's.
    fade: how much of the way between them is left, once a share of the walk is done.
    blur: the noise's length at the start, as a multiple of the perturbation's.
    reach: the longest move, as a multiple of the shrink.
    softness, soft_share: the softness at the start, and the share of the walk over which it goes.
    """

    shrinks: tuple[float, float] = (0.3, 0.01)
    fade: Callable[[float], float] = lambda done: (1 + math.cos(math.pi * done)) / 2
    blur: float = 2.0
    momentum: float = 0.7
    reach: float = 3.0
    least_scale: float = 0.1
    softness: float = 1.0
    soft_share: float = 0.5

    def step(self, done: float) -> Step:
        first, last = self.shrinks
        shrink = last + (first - last) * self.fade(done)
        return Step(
            shrink=shrink,
            reach=self.reach * shrink,
            overshoot=0.0,
            momentum=self.momentum,
            softness=self.softness * max(0.0, 1 - done / self.soft_share),
            spread=0.1 + 2 * (1 - done) ** 2,
            least_scale=self.least_scale,
        )

    def blur_at(self, done: float) -> float:
        return self.blur * max(0.0, 1 - done / NOISY_SHARE) ** 2


# On a smooth boundary, long strides under much noise get as near in well under half of the steps.
BRISK = Pace((0.75, 0.04), lambda done: (1 - done) ** 0.85, 4.0, momentum=0.65, least_scale=0.3)
CAREFUL = Pace()
# For an image that got stuck short of the boundary, as it can behind a saturated bit.
BOLD = Pace(reach=6.0, softness=2.0, soft_share=0.9)
