"""A genetic search over activation patterns, for the images that no single ascent breaks.

Within one pattern of ReLUs the margin is linear, so an ascent ends on the best point of a pattern
that it chose early and by chance. A good choice in one part of the image hardly depends on those in
the others, so the parts of several ascents can be combined.
"""

import torch
from torch import Tensor

from harness import Task
from harness.search import Search
from harness_attacks.adaptive.surrogates import Surrogate
from harness_attacks.strongest.ascent import Ascent, ascend
from harness_attacks.strongest.incumbents import Incumbents

POPULATION, PARENTS, GENERATIONS = 16, 4, 3
FOUNDER = Ascent(80, "random", softness=0.1, step=1, noise=0.4, bias=0.25, rprop=True)
CHILD = Ascent(
    40, "best", softness=0.005, step=1, momentum=0, temperature=0, fade=3, rprop=True, exact=True
)
POLISH = Ascent(300, "best", softness=0.003, step=0.2, temperature=0, rprop=True, exact=True)
# The sides of the window that a child takes from its second parent, as shares of the image's.
NARROWEST, WIDEST = 0.2, 0.7
# Outside that window a child starts with this share of the step, and so keeps what it inherited.
INHERITED_RATE = 0.03


def evolve(
    incumbents: Incumbents, surrogate: Surrogate, rows: Tensor, aims: Tensor | None
) -> Search:
    """Breeds a population for each row, with its best point so far, and polishes the fittest."""
    task, each = incumbents.task, torch.arange(len(rows), device=rows.device)[:, None]

    def population(ascent: Ascent, **start: Tensor) -> tuple[Tensor, Tensor]:
        aimed = None if aims is None else aims.repeat_interleave(POPULATION)
        members = rows.repeat_interleave(POPULATION)
        search = ascend(incumbents, surrogate, ascent, members, aimed, **start)
        return search.best.unflatten(0, (-1, POPULATION)), search.best_scores.view(-1, POPULATION)

    def picked(points: Tensor, power: float) -> Tensor:
        """At random. A `power` above 1 favours the first."""
        places = _uniform(task, len(rows), POPULATION) ** power * points.shape[1]
        return points[each, places.long()].flatten(0, 1)

    best = incumbents.best[rows]
    points = best[:, None]
    fitness = surrogate.scores.margin(task.criterion[rows], surrogate.exact(best))[:, None]
    founders, scores = offspring, _ = population(FOUNDER)
    for generation in range(GENERATIONS + 1):
        fitness, fittest = torch.cat([fitness, scores], 1).topk(PARENTS)
        points = torch.cat([points, offspring], 1)[each, fittest]
        if generation < GENERATIONS:
            windows = _windows(task, len(rows) * POPULATION)
            donors = picked(torch.cat([points, founders], 1), power=1)
            crossed = donors.where(windows, picked(points, power=2))
            rates = torch.ones_like(crossed).where(windows, INHERITED_RATE)
            offspring, scores = population(CHILD, start=crossed, rates=rates)
    return ascend(incumbents, surrogate, POLISH, rows, aims, start=points[:, 0])


def _uniform(task: Task, *shape: int) -> Tensor:
    return torch.rand(shape, generator=task.generator, device=task.images.device)


def _windows(task: Task, count: int) -> Tensor:
    """A random rectangle for each of `count` images."""

    def span(length: int) -> Tensor:
        centres, sides = _uniform(task, 2, count, 1)
        places = (torch.arange(length, device=centres.device) + 0.5) / length
        return (places - centres).abs() < (NARROWEST + sides * (WIDEST - NARROWEST)) / 2

    down, across = map(span, task.images.shape[2:])
    return down[:, None, :, None] & across[:, None, None, :]
