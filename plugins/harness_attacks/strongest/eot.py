"""The stages for random models: stochastic gradient ascent on the chance of a success.

Many steps on two draws each go further than a few on many draws, since momentum averages them too.
"""

from copy import copy
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from harness.search import HUGE, Criterion, Search
from harness_attacks.adaptive.surrogates import Surrogate
from harness_attacks.strongest.ascent import Ascent, ignored_classes, tempered_margin
from harness_attacks.strongest.incumbents import Incumbents
from harness_attacks.strongest.selections import every_image
from harness_attacks.strongest.stages import Schedule, Stage, restart

DRAWS = 2
# Finding out whether an image fools every draw takes many passes.
STEPS_BETWEEN_TRIES = 10


@dataclass(frozen=True)
class StochasticAscent(Ascent):
    """Gives its last point. The best one by a few draws would be the luckiest."""

    def __call__(
        self, incumbents: Incumbents, surrogate: Surrogate, rows: Tensor, aims: Tensor | None
    ) -> Search:
        task, steering = incumbents.task, copy(surrogate.fast)
        steering.draws = DRAWS
        start = task.region[rows].confine(self.starting_points(incumbents, rows))
        search = Search(
            task,
            rows,
            start=start,
            steering=steering,
            margin=surrogate.scores.margin,
            velocity=torch.zeros_like(start),
            ignored=ignored_classes(task, rows, aims),
        )
        noise = _deviation_of_margins(surrogate, search)
        for step in search.steps(self.steps):
            state, left = search.state, (1 - step / self.steps) ** self.fade
            loss = partial(_chance, surrogate, noise, left)
            tries = (step + 1) % STEPS_BETWEEN_TRIES == 0
            surrogate.soften(self.softness * left)
            gradient = search.gradient(loss, state.ignored, observed=tries)
            state.velocity.lerp_(gradient, 1 - self.momentum)
            search.points = self.moved(search, task.eps * self.step * left, stretch=1)
        search.offer(search.points, torch.full_like(search.margins, HUGE))
        return search


def _deviation_of_margins(surrogate: Surrogate, search: Search) -> float:
    """Between draws."""
    margins = [
        surrogate.scores.margin(search.criterion, surrogate.fast(search.points)) for _ in range(2)
    ]
    deviation = float((margins[0] - margins[1]).abs().quantile(0.75))
    return max(deviation, 1e-3 * surrogate.spread)


def _chance(
    surrogate: Surrogate,
    noise: float,
    left: float,
    criterion: Criterion,
    outputs: Tensor,
    ignored: Tensor,
) -> Tensor:
    """At first every draw counts alike, and in the end those that a small change would turn."""
    margins = tempered_margin(surrogate.scores, noise / 2, criterion, outputs, ignored)
    # A Cauchy distribution function, whose slope does not vanish on images that are far off.
    return (margins / (noise * (1 + 4 * left))).atan()


_ascent = partial(StochasticAscent, softness=0.15, step=1.2, momentum=0.9)
ON_RANDOM_MODELS = Schedule(
    pilot=Stage("scout", every_image, _ascent(20, "clean")),
    opening=(Stage("scout", every_image, _ascent(100, "clean")),),
    round=(restart(1 / 4, _ascent(60, "random")),),
    deeper=(Stage("restarts", every_image, _ascent(200, "best", step=0.5)),),
)
