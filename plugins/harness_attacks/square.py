"""The Square attack (Andriushchenko et al., 2020): a random search that needs only outputs."""

import bisect
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby, islice, product
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness import Setting, Task, attack
from harness.search import NORMS, Box, Region, Search, Work
from harness_attacks.adaptive.oracle import COMPARISON_DRAWS
from harness_attacks.adaptive.scores import Scores
from harness_attacks.draws import uniform
from harness_attacks.patch.by_scores import elite_search
from harness_attacks.patch.moves import Moves
from harness_attacks.sparse_moves import SPARSE_MOVES

# The paper halves the window's area at these points of a run of 10,000 queries.
HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
FIRST_AREA = 0.8
# Squeezed into fewer steps, the schedule spends most of them on windows too small to matter yet.
SHORTEST_SCHEDULE = 1000
# Under a query limit, this many queries are averaged for each step on a random model.
METERED_DRAWS = 4
# How often progress is reviewed in a run, at least so many steps apart.
REVIEWS, FEWEST_STEPS_PER_REVIEW = 40, 16
# An image is given up if it would fall short even at this many times its recent pace.
OPTIMISM = 3.0


def work_of_queries(setting: Setting, steps: int) -> Work:
    draws = COMPARISON_DRAWS if setting.model.random else 1
    return Work(1, steps * draws, gradients=False)


@attack(
    norms=tuple(NORMS),
    other_threats=True,
    gradient=False,
    scores=True,
    metered=True,
    work=lambda setting: work_of_queries(setting, setting.options.steps),
)
def square(
    task: Task,
    *,
    steps: PositiveInt = 5000,
    area: Annotated[float, Field(gt=0, le=1)] = FIRST_AREA,
    stop_early: bool = True,
) -> Tensor:
    """Gradient-free random search over square windows. `area` is the first window's share."""
    # Elsewhere the margin comes in leaps, or an attacker has the queries to spend.
    is_steady = task.threat.name == "linf" and not (task.model.random or task.model.rejects)
    gives_up = stop_early and is_steady and not task.threat.queries
    return search_by_scores(task, steps, area, gives_up=gives_up)[0]


def search_by_scores(
    task: Task,
    steps: int,
    area: float = FIRST_AREA,
    patience: int | None = None,
    gives_up: bool = False,
) -> tuple[Tensor, Tensor]:
    """The best points, and the images whose score never moved. With `patience`, those stop."""
    model, draws = task.model, 1
    if task.threat.queries:
        draws = min(METERED_DRAWS, task.threat.queries) if model.random else 1
        steps = min(steps, task.threat.queries // draws)
    # A faster copy may answer in the model's place, and is then checked by its outputs alone.
    blind = model.but(profile=replace(model.profile, differentiable=False))
    steering = task.steering(blind, bfloat16=False, copy=not task.threat.queries)

    def ask(images: Tensor, rows: Tensor) -> Tensor:
        if not task.threat.queries:
            return steering.expected(images, COMPARISON_DRAWS)
        outputs = task.ask(images.repeat(draws, 1, 1, 1), rows.repeat(draws))
        return outputs.view(draws, len(rows), -1).mean(0)

    scores = Scores.at_the_output(model)
    rows = torch.arange(len(task.images), device=task.images.device)
    search = random_search(
        task, ask, scores, rows, steps, area, SHORTEST_SCHEDULE, patience, gives_up
    )
    return search.best, search.flat


class RandomSearch(Search):
    # The places whose score is still that of the first query.
    flat: Tensor


def random_search(
    task: Task,
    ask: Callable[[Tensor, Tensor], Tensor],
    scores: Scores,
    rows: Tensor,
    steps: int,
    area: float = FIRST_AREA,
    shortest: int = 0,
    patience: int | None = None,
    gives_up: bool = False,
) -> RandomSearch:
    """`shortest` is the least number of steps over which the windows shrink."""
    search = RandomSearch(task, rows, margin=scores.margin)
    if task.threat.name == "patch":
        queries = elite_search(search, Moves(task, area), ask, steps)
    else:
        queries = _window_search(search, ask, steps, area, max(steps, shortest))
    span, history = max(FEWEST_STEPS_PER_REVIEW, steps // REVIEWS), []
    for step in queries:
        if step % span == 0:
            history.append(search.best_scores.clone())
            if gives_up and step >= 2 * span:
                search.finish(_out_of_reach(torch.stack(history)[:, search.places], steps / span))
        if step == patience:
            search.finish((search.best_scores == history[0])[search.places])
    search.flat = (search.best_scores == history[0]) & ~search.broken[rows]
    return search


def _out_of_reach(margins: Tensor, last_review: float) -> Tensor:
    """From each review's margins so far. A search gains about as much with each doubling of steps.

    An image is granted at least the median pace, since it may only have been unlucky. One that
    does not move at all may yet cross a plateau.
    """
    now = len(margins) - 1
    pace = (margins[now] - margins[now // 2]) / math.log2(now / (now // 2))
    pace = pace.maximum(pace.nanmedian())
    reach = margins[now] + OPTIMISM * pace * math.log2(last_review / now)
    return (reach < 0) & (pace > 0) & (margins[now] > margins[0])


def _window_search(
    search: Search, ask: Callable[[Tensor, Tensor], Tensor], steps: int, area: float, span: int
) -> Iterator[int]:
    """Changes one window of the best point so far. A tie is accepted, so it can cross a plateau."""
    task, region = search.task, search.region
    moves = {"linf": (_stripes, _flip), "l2": (_bumps, _move_mass), **SPARSE_MOVES}
    first, propose = moves.get(task.threat.name, (_stripes, _repaint))
    height, width = task.images.shape[2:]
    shares = (area / 2 ** bisect.bisect_left(HALVINGS, n * 10_000 / span) for n in range(steps))
    sides = [min(max(round(math.sqrt(s * height * width)), 1), height, width) for s in shares]
    if propose is _flip:
        runs = (islice(_tiles(task, side), len(list(run))) for side, run in groupby(sides))
        corners = [corner for run in runs for corner in run]
    else:
        corners = uniform(task, steps, 4).tolist()
    search.best = region.confine(region.clean + first(task, region.clean))
    for step in search.steps(steps):
        candidates = search.best.index_select(0, search.places)
        if step:
            candidates = propose(task, search.region, candidates, sides[step], corners[step])
        search.observe(candidates, ask(candidates, search.rows))
        yield step


def _tiles(task: Task, side: int) -> Iterator[list[float]]:
    """Windows that cover the image once, in random order, and then again on a shifted grid.

    Drawn independently, many would fall where the last ones did, and few at the edges.
    """

    def places(length: int, shift: float) -> list[float]:
        free, starts = length - side, range(-int(shift * side), length - side // 2, side)
        inside = (min(max(start, 0), free) for start in starts if start >= -side / 2)
        return [(start + 0.5) / (free + 1) for start in inside]

    while True:
        grid = list(product(*map(places, task.images.shape[2:], uniform(task, 2).tolist())))
        yield from (list(grid[each]) for each in uniform(task, len(grid)).argsort().tolist())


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
