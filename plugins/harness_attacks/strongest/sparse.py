"""The stages under L1 and L0, where the search must choose a few pixels out of many."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from harness.search import Search
from harness_attacks.strongest.ascent import Ascent
from harness_attacks.strongest.exchange import Exchange
from harness_attacks.strongest.selections import every_image, every_near_class
from harness_attacks.strongest.stages import Schedule, Stage, restart


@dataclass(frozen=True)
class SparseAscent(Ascent):
    """Steps as the threat's region does, which knows how far each pixel can go."""

    # Each pixel's slope is cut by up to this share at random. Steps between corners would cycle.
    shake: float = 0.0

    def moved(self, search: Search, length: float, stretch: float) -> Tensor:
        task, velocity = search.task, search.state.velocity
        if self.shake:
            cut = self.shake * min(length / (self.step * task.eps), 1)
            kept = torch.empty_like(velocity[:, :1]).uniform_(1 - cut, 1, generator=task.generator)
            velocity = velocity * kept
        region = task.threat.around(search.region.clean, stretch * task.eps)
        return region.step(search.points, velocity, length)


# Under L1 the steps are long, so that the projection leaves only the steepest values.
_l1 = partial(SparseAscent, step=5, fade=1)
L1_SCOUT = Stage("scout", every_image, _l1(14, "clean", softness=0.6))
UNDER_L1 = Schedule(
    pilot=L1_SCOUT,
    opening=(
        L1_SCOUT,
        Stage("scout", every_image, _l1(24, "clean", softness=0.2, overreach=2, fade=2)),
        Stage("survey", every_near_class, _l1(14, "random", softness=0.6, overreach=1)),
    ),
    round=(
        restart(1 / 2, _l1(40, "random", softness=0.8, overreach=3, shake=0.9)),
        restart(1 / 3, _l1(40, "random", softness=0.1, overreach=2, fade=2)),
        restart(1 / 3, _l1(70, "random", softness=0.5, step=3, momentum=0.6, overreach=5)),
        Stage("exchange", every_image, Exchange(8, softness=0.5)),
        restart(1 / 4, _l1(40, "best", softness=0.1, step=2, shake=0.3)),
        restart(1 / 8, _l1(40, "best", softness=0.02, step=0.5, fade=2, exact=True)),
    ),
)

# Under L0 the points jump between corners, so it is the mean of many gradients that steers.
_l0 = partial(SparseAscent, step=1, fade=1, momentum=0.75)
L0_SCOUT = Stage("scout", every_image, _l0(14, "clean", softness=0.8))
UNDER_L0 = Schedule(
    pilot=L0_SCOUT,
    opening=(L0_SCOUT, Stage("survey", every_near_class, _l0(8, "clean", softness=0.7))),
    round=(
        restart(1 / 2, _l0(30, "random", softness=0.8, overreach=1, shake=0.5)),
        Stage("exchange", every_image, Exchange(6, softness=1)),
        restart(1 / 4, _l0(24, "borrowed", softness=0.3, momentum=0.85, shake=0.5)),
        restart(1 / 4, Exchange(16, softness=0.4)),
    ),
)
