"""Successive halving: a few gradient steps on many patches of an image, and more on the best."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from harness.search import Search
from harness_attacks.adaptive.surrogates import Surrogate
from harness_attacks.patch.atlas import Atlas
from harness_attacks.strongest.ascent import ignored_classes, tempered_margin

# Bounds the memory of a search, in which an image appears once for each of its patches.
MOST_VALUES = 2**21
TEMPERATURE, LAST_TEMPERATURE = 0.1, 0.002


class Heat(NamedTuple):
    """An ascent in which the step and the blur fade. The patches stay where they are."""

    steps: int
    # The first step, as a share of the range of a colour.
    step: float
    softness: float
    # How many of an image's patches take part, at most.
    entrants: int | None = None
    momentum: float = 0.4


class Field(NamedTuple):
    """Each tensor has a row for each image, and a column for each of its patches."""

    places: Tensor
    patches: Tensor
    # The wrong class that each goes for in the first heat.
    aims: Tensor | None = None


def race(
    atlas: Atlas, surrogate: Surrogate, rows: Tensor, field: Field, heats: Sequence[Heat]
) -> Search:
    """The finished search, with the best patch of each row."""
    task, (places, patches, aims) = atlas.task, field
    margins = task.images.new_full(places.shape, -math.inf)
    every = torch.arange(len(rows), device=rows.device)
    at_once = max(MOST_VALUES // task.images[0].numel(), surrogate.fast.batch_size)
    for heat in heats:
        if heat.entrants:
            margins, order = margins.topk(min(heat.entrants, margins.shape[1]))
            places, patches, aims = places.gather(1, order), patches[every[:, None], order], None
        # Every image's first patch comes first, so that one that it breaks needs no more.
        for part in torch.arange(margins.numel(), device=rows.device).split(at_once):
            part = part[margins.amax(1)[part % len(rows)] < math.inf]
            if len(part):
                own = part % len(rows), part // len(rows)
                entered = Field(places[own], patches[own], None if aims is None else aims[own])
                search = _ascend(atlas, surrogate, rows[own[0]], entered, heat)
                patches[own] = atlas.places.cut(search.best, places[own])
                margins[own] = search.best_scores
        atlas.record(rows, places, margins)
    best = every, margins.argmax(1)
    found = atlas.places.pasted(task.images[rows], places[best], patches[best])
    return Search(task, rows, start=found)


def _ascend(atlas: Atlas, surrogate: Surrogate, rows: Tensor, field: Field, heat: Heat) -> Search:
    """Here the field is flat, and `rows` has the image of each patch."""
    task = atlas.task
    covered = atlas.places.covered(field.places)
    search = Search(
        task,
        rows,
        start=atlas.places.pasted(task.images[rows], field.places, field.patches),
        steering=surrogate.fast,
        margin=surrogate.scores.margin,
        covered=covered,
        velocity=task.images.new_zeros(covered.shape),
        ignored=ignored_classes(task, rows, field.aims),
    )
    for step in search.steps(heat.steps):
        state, left = search.state, 1 - step / heat.steps
        temperature = surrogate.spread * (LAST_TEMPERATURE + TEMPERATURE * left**2)
        surrogate.soften(heat.softness * left**2)
        loss = partial(tempered_margin, surrogate.scores, temperature)
        slopes = search.gradient(loss, state.ignored).flatten(1).gather(1, state.covered)
        slopes = slopes.nan_to_num_(0, 0, 0).div_(slopes.abs().mean(1, keepdim=True) + 1e-37)
        state.velocity.lerp_(slopes, 1 - heat.momentum)
        values = search.points.view(len(search), -1)
        colours = values.gather(1, state.covered).add_(
            state.velocity.sign(), alpha=heat.step * left
        )
        values.scatter_(1, state.covered, colours.clamp_(0, 1))
    search.conclude()
    return search
