"""`strongest`'s stages under `patch`. The nearer an image comes, the more places it tries.

The place decides more than the colours do, and a few steps show what a place is worth.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from harness import Task
from harness.search import Search
from harness_attacks.adaptive.surrogates import Surrogate
from harness_attacks.draws import uniform
from harness_attacks.patch.atlas import Atlas, promises
from harness_attacks.patch.race import Field, Heat, race
from harness_attacks.strongest.incumbents import Incumbents
from harness_attacks.strongest.selections import Runs
from harness_attacks.strongest.stages import Schedule, Stage

# The counts below are for a patch up to this side. A larger one has more colours to settle and
# fewer places that differ, so it takes longer ascents at fewer places.
USUAL_SIDE = 4
# An image with fewer places than this tries fewer, down to this share.
USUAL_PLACES, LEAST_SHARE = 1000, 0.5
SURVEYED_CLASSES = 9
# Further effort widens each stage's reach by this factor.
DEEPER = 3

# Chooses about so many patches for each row.
Entry = Callable[[Atlas, Incumbents, Surrogate, Tensor, int], Field]


def _steepest(atlas: Atlas, _: Incumbents, surrogate: Surrogate, rows: Tensor, count: int) -> Field:
    """By one gradient. It leaves the atlas alone, so that surrogates can be compared."""
    places = promises(atlas.task, surrogate, atlas.places, rows, None).topk(count).indices
    return Field(places, _greyish(atlas, places))


def _promising(
    atlas: Atlas, incumbents: Incumbents, surrogate: Surrogate, rows: Tensor, count: int
) -> Field:
    atlas.chart(incumbents, surrogate, rows)
    places = atlas.most_promising(rows, count)
    return Field(places, _greyish(atlas, places), atlas.aims(rows, places))


def _nearby(atlas: Atlas, _: Incumbents, __: Surrogate, rows: Tensor, count: int) -> Field:
    places = atlas.beside_the_best(rows, count)
    return Field(places, _greyish(atlas, places))


def _anew(atlas: Atlas, incumbents: Incumbents, _: Surrogate, rows: Tensor, count: int) -> Field:
    """The best places again, from random colours and for each of the nearest classes."""
    task, turn = atlas.task, torch.arange(count, device=rows.device)
    rivals = None if task.targeted else incumbents.rivals(rows, SURVEYED_CLASSES)
    each = min(SURVEYED_CLASSES, math.isqrt(count) + 1)
    places = atlas.reached[rows].topk(count).indices[:, turn // each]
    aims = None if rivals is None else rivals[:, turn % each % rivals.shape[1]]
    return Field(places, uniform(task, *places.shape, *atlas.places.patch_shape), aims)


def _best(atlas: Atlas, incumbents: Incumbents, _: Surrogate, rows: Tensor, __: int) -> Field:
    places, patches = atlas.places.located(incumbents.best[rows], atlas.task.images[rows])
    return Field(places[:, None], patches[:, None])


def _greyish(atlas: Atlas, places: Tensor) -> Tensor:
    return 0.4 + 0.2 * uniform(atlas.task, *places.shape, *atlas.places.patch_shape)


def under_patch(task: Task) -> Schedule:
    atlas = Atlas(task)
    stage = partial(_stage, atlas)

    def tries(name: str, entry: Entry, count: int, reach: float) -> Stage:
        heats = Heat(2, 0.7, 0.8), Heat(6, 0.5, 0.4, entrants=math.ceil(count / 10))
        return stage(name, entry, count, reach, *heats)

    def ladder(widening: float) -> tuple[Stage, ...]:
        return (
            tries("places", _promising, 12, 3 * widening),
            tries("places", _promising, 28, 0.8 * widening),
            tries("nearby", _nearby, 16, 0.4 * widening),
            tries("places", _promising, 64, 0.25 * widening),
            tries("places", _promising, 96, 0.17 * widening),
        )

    def finish(widening: float) -> tuple[Stage, ...]:
        reach, restart = 0.1 * widening, (Heat(6, 0.7, 0.6), Heat(12, 0.4, 0.3, entrants=3))
        return (
            tries("nearby", _nearby, 24, reach),
            stage("restarts", _anew, 20, reach, *restart),
            stage("polish", _best, 1, 2 * reach * _scale(atlas), Heat(20, 0.2, 0.05)),
        )

    scout = stage("scout", _steepest, 1, math.inf, Heat(5, 0.7, 0.8))
    return Schedule(
        pilot=scout,
        opening=(scout, tries("places", _promising, 6, math.inf), *ladder(1)),
        round=finish(1),
        deeper=(*ladder(DEEPER), *finish(DEEPER)),
    )


def _scale(atlas: Atlas) -> float:
    return max(atlas.places.side / USUAL_SIDE, 1)


def _stage(atlas: Atlas, name: str, entry: Entry, count: int, reach: float, *heats: Heat) -> Stage:
    """A race of `count` patches on each image within `reach`, fitted to the patch and the image."""
    scale, places = _scale(atlas), len(atlas.places)
    share = min(max(places / USUAL_PLACES, LEAST_SHARE), 1) / scale
    count = min(math.ceil(count * share), places)
    fitted = [
        heat._replace(
            steps=round(heat.steps * scale),
            step=heat.step / math.sqrt(scale),
            entrants=heat.entrants and math.ceil(heat.entrants * share),
        )
        for heat in heats
    ]

    def climb(incumbents: Incumbents, surrogate: Surrogate, rows: Tensor, _: object) -> Search:
        field = entry(atlas, incumbents, surrogate, rows, count)
        return race(atlas, surrogate, rows, field, fitted)

    return Stage(name, partial(_within_reach, atlas, reach), climb)


def _within_reach(atlas: Atlas, reach: float, incumbents: Incumbents) -> Runs:
    if len(rows := atlas.within_reach(incumbents, reach)):
        yield rows, None
