"""The Square attack (Andriushchenko et al., 2020): a random search that needs only outputs."""

import bisect
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness import Task, attack
from harness.search import NORMS, Box, Region, Search, are_probabilities
from harness_attacks.adaptive.oracle import COMPARISON_DRAWS
from harness_attacks.adaptive.scores import Scores
from harness_attacks.draws import uniform
from harness_attacks.sparse_moves import SPARSE_MOVES

# The paper halves the window's area at these points of a run of 10,000 queries.
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
FIRST_AREA = 0.8
# Squeezed into fewer steps, the schedule spends most of them on windows too small to matter yet.
SHORTEST_SCHEDULE = 1000
PROBES = 16


@attack(norms=tuple(NORMS), other_threats=True, gradient=False)
def square(
    task: Task,
    *,
    steps: PositiveInt = 5000,
    area: Annotated[float, Field(gt=0, le=1)] = FIRST_AREA,
) -> Tensor:
    """Gradient-free random search over square windows. `area` is the first window's share."""
    # A faster copy may answer in the model's place, and is then checked by its outputs alone.
    model = task.model.but(profile=replace(task.model.profile, differentiable=False))
    outputs = partial(task.steering(model, bfloat16=False).expected, draws=COMPARISON_DRAWS)
    scores = Scores(None, takes_log=are_probabilities(task.model.predict(task.images[:PROBES])))
    rows = torch.arange(len(task.images), device=task.images.device)
    return random_search(task, outputs, scores, rows, steps, area, SHORTEST_SCHEDULE).best


def random_search(
    task: Task,
    outputs: Callable[[Tensor], Tensor],
    scores: Scores,
    rows: Tensor,
    steps: int,
    area: float = FIRST_AREA,
    shortest: int = 0,
) -> Search:
    """Changes one window of the best point so far. A tie is accepted, so it can cross a plateau."""
    moves = {"linf": (_stripes, _flip), "l2": (_bumps, _move_mass), **SPARSE_MOVES}
    first, propose = moves.get(task.threat.name, (_stripes, _repaint))
    height, width = task.images.shape[2:]
    corners = uniform(task, steps, 4).tolist()
    region = task.region[rows]
    start = region.confine(region.clean + first(task, region.clean))
    search = Search(task, rows, start=start, margin=scores.margin)
    for step in search.steps(steps):
        share = area / 2 ** bisect.bisect_left(HALVINGS, step * 10_000 / max(steps, shortest))
        side = min(max(round(math.sqrt(share * height * width)), 1), height, width)
        candidates = search.best.index_select(0, search.places)
        if step:
            candidates = propose(task, search.region, candidates, side, corners[step])
        search.observe(candidates, outputs(candidates))
    return search


def _signs(task: Task, *shape: int) -> Tensor:
    return torch.where(uniform(task, *shape) < 0.5, -1.0, 1.0)


def _window(images: Tensor, side: int, down: float, across: float) -> Tensor:
    top, left = int(down * (images.shape[2] - side + 1)), int(across * (images.shape[3] - side + 1))
    return images[..., top : top + side, left : left + side]


def _stripes(task: Task, clean: Tensor) -> Tensor:
    count, channels, _, width = clean.shape
    return task.eps * _signs(task, count, channels, 1, width)


def _flip(task: Task, region: Region, best: Tensor, side: int, corner: list[float]) -> Tensor:
    """Pushes a window to one end of the budget per channel, or the other if already there."""
    assert isinstance(region, Box)
    window, low, high = (
        _window(each, side, *corner[:2]) for each in (best, region.low, region.high)
    )
    up = _signs(task, *best.shape[:2], 1, 1) > 0
    unchanged = (high.where(up, low) == window).all((1, 2, 3), keepdim=True)
    window.copy_(high.where(up != unchanged, low))
    return best


def _repaint(task: Task, region: Region, best: Tensor, side: int, corner: list[float]) -> Tensor:
    """For a threat of any shape: paints a window in a pure colour, as far as that is allowed."""
    _window(best, side, *corner[:2]).copy_(_signs(task, *best.shape[:2], 1, 1) > 0)
    return region.confine(best)


def _bump(task: Task, side: int, upright: bool) -> Tensor:
    """A window of length 1 with a peak in one half and a pit in the other."""
    places = torch.arange(side, device=task.images.device) - (side - 1) / 2
    rings = torch.maximum((places[:, None].abs() - side / 4).abs(), places.abs())
    shape = torch.where(places[:, None] < 0, 1.0, -1.0) / (1 + rings) ** 2
    unit: Tensor = (shape if upright else shape.T) / shape.norm()
    return unit


def _bumps(task: Task, clean: Tensor) -> Tensor:
    count, channels, height, width = clean.shape
    side = max(min(height, width) // 5, 1)
    signs = _signs(task, count, channels, -(-height // side), -(-width // side))
    tiled = torch.kron(signs, _bump(task, side, upright=True))[..., :height, :width]
    return task.eps * task.norm.steepest(tiled)


def _move_mass(task: Task, region: Region, best: Tensor, side: int, corner: list[float]) -> Tensor:
    """Empties one window, and spends its share of the budget and any that is unused in another."""
    clean = region.clean
    side = min(max(side, 3), *clean.shape[2:])
    delta = best - clean
    window = _window(delta, side, *corner[:2])
    bump = _bump(task, side, upright=corner[0] * 1000 % 1 < 0.5)
    old = window / window.norm(dim=(2, 3), keepdim=True).clamp(min=1e-12)
    shape = task.norm.steepest(old + bump * _signs(task, *clean.shape[:2], 1, 1))
    _window(delta, side, *corner[2:]).zero_()
    window.zero_()
    free = (task.eps**2 - task.norm.size(delta) ** 2).clamp(min=0).sqrt()
    window.copy_(shape * free.view(-1, 1, 1, 1))
    return region.confine(clean + delta)
