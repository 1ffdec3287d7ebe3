"""A genetic search over activation patterns, for the images that no single ascent breaks.

Within one pattern of ReLUs the margin is linear, so an ascent ends on the best point of a pattern
that it chose early and by chance. A good choice in one part of the image hardly depends on those in
the others, so the parts of several ascents can be combined.
"""

from dataclasses import replace

import torch
from torch import Tensor

from harness import Task
from harness.search import Search
from harness_attacks.adaptive.surrogates import Surrogate
from harness_attacks.draws import uniform
from harness_attacks.strongest.ascent import Ascent, ascend
from harness_attacks.strongest.incumbents import Incumbents

POPULATION, PARENTS, GENERATIONS = 16, 4, 2
FOUNDER = Ascent(80, "random", softness=0.1, step=1, noise=0.35, bias=0.25, rprop=True)
CHILD = Ascent(
    40, "best", softness=0.005, step=1, momentum=0, temperature=0, fade=3, rprop=True, exact=True
)
POLISH = Ascent(100, "best", softness=0.003, step=0.2, temperature=0, rprop=True, exact=True)
FINISH = replace(POLISH, softness=0.001, step=0.04)
# The sides of the window that a child takes from its second parent, as shares of the image's.
NARROWEST, WIDEST = 0.2, 0.7
# Outside that window a child starts with this share of the step, and so keeps what it inherited.
INHERITED_RATE = 0.03


def evolve(
    incumbents: Incumbents, surrogate: Surrogate, rows: Tensor, aims: Tensor | None
) -> Search:
    """Breeds a population for each row, with its best point so far, and polishes the fittest."""
    task, each = incumbents.task, torch.arange(len(rows), device=rows.device)[:, None]

    def population(ascent: Ascent, size: int, **start: Tensor) -> tuple[Tensor, Tensor]:
        aimed = None if aims is None else aims.repeat_interleave(size)
        search = ascend(incumbents, surrogate, ascent, rows.repeat_interleave(size), aimed, **start)
        return search.best.unflatten(0, (-1, size)), search.best_scores.view(-1, size)

    def picked(points: Tensor, power: float) -> Tensor:
        """At random. A `power` above 1 favours the first."""
        places = uniform(task, len(rows), POPULATION) ** power * points.shape[1]
        return points[each, places.long()].flatten(0, 1)

    def bred(parents: Tensor, donors: Tensor) -> tuple[Tensor, Tensor]:
        windows = _windows(task, len(rows) * POPULATION)
        crossed = picked(donors, power=1).where(windows, picked(parents, power=2))
        rates = torch.ones_like(crossed).where(windows, INHERITED_RATE)
        return population(CHILD, POPULATION, start=crossed, rates=rates)

    def fittest(*populations: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        points, margins = (torch.cat(parts, 1) for parts in zip(*populations, strict=True))
        margins, places = margins.topk(PARENTS)
        return points[each, places], margins

    # The best point so far is finely polished, and would crowd out rougher ones in better patterns.
    # So it meets them only once they are polished too.
    best = incumbents.best[rows][:, None]
    founders = population(_varied(task, FOUNDER), POPULATION)
    parents = fittest(founders)
    for _ in range(GENERATIONS):
        parents = fittest(parents, bred(parents[0], torch.cat([parents[0], founders[0], best], 1)))
    parents = population(POLISH, PARENTS, start=parents[0].flatten(0, 1))
    rivals = torch.cat([best, parents[0]], 1)
    parents = fittest(parents, bred(rivals, rivals))
    points, margins = population(POLISH, PARENTS, start=parents[0].flatten(0, 1))
    winners = points[each[:, 0], margins.argmax(1)]
    return ascend(incumbents, surrogate, FINISH, rows, aims, start=winners)


def _varied(task: Task, ascent: Ascent) -> Ascent:
    """Between half and twice the blur, noise and bias, since each mix favours other patterns."""
    softness, noise, bias = (2 ** (2 * uniform(task, 3) - 1)).tolist()
    return replace(
        ascent,
        softness=softness * ascent.softness,
        noise=noise * ascent.noise,
        bias=bias * ascent.bias,
    )


def _windows(task: Task, count: int) -> Tensor:
    """A random rectangle for each of `count` images."""

    def span(length: int) -> Tensor:
        centres, sides = uniform(task, 2, count, 1)
        places = (torch.arange(length, device=centres.device) + 0.5) / length
        return torch.lt((places - centres).abs(), (NARROWEST + sides * (WIDEST - NARROWEST)) / 2)

    down, across = map(span, task.images.shape[2:])
    return down[:, None, :, None] & across[:, None, None, :]
