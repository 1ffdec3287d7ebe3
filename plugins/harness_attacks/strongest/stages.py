"""A stage is a kind of search and a choice of images for it. A schedule lists stages."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import Tensor

from harness.search import Search
from harness_attacks.adaptive.surrogates import Surrogate
from harness_attacks.strongest.incumbents import Incumbents
from harness_attacks.strongest.selections import Runs, most_promising

CREEP = "creep"
# The loss has narrow ridges if short steps break this share of the images that long ones left.
RIDGED_SHARE = 0.4

# One finished search on some rows, each aimed at a class or at none.
Climb = Callable[[Incumbents, Surrogate, Tensor, Tensor | None], Search]


class Stage(NamedTuple):
    name: str
    runs: Callable[[Incumbents], Runs]
    climb: Climb


class Schedule(NamedTuple):
    # The short search by which surrogates are compared.
    pilot: Stage
    opening: tuple[Stage, ...]
    round: tuple[Stage, ...]
    # What each unit of effort after the first adds to the round.
    deeper: tuple[Stage, ...] = ()
    # Replaces the round on a model whose loss has narrow ridges, which long steps fall off.
    on_ridges: tuple[Stage, ...] = ()

    def round_for(self, incumbents: Incumbents) -> tuple[Stage, ...]:
        crept = incumbents.broken_by.get(CREEP, 0)
        later = sum(count for name, count in incumbents.broken_by.items() if name != "scout")
        ridged = crept >= max(RIDGED_SHARE * (later + incumbents.remaining), incumbents.fewest_rows)
        return self.on_ridges if ridged else self.round


def restart(share: float, climb: Climb) -> Stage:
    """A stage on the most promising pairs of image and class: this share of the images left."""
    return Stage("restarts", partial(most_promising, share=share), climb)
