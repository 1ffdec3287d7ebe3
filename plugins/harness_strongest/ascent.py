"""One run of projected gradient ascent, in which smoothing, noise and step all fade to nothing."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor

from harness import Task, copy_where
from harness_strongest.budget import Budget
from harness_strongest.guides import Guide
from harness_strongest.scores import HUGE, Scores
from harness_strongest.standings import Standings


@dataclass(frozen=True)
class Recipe:
    """The values that a run starts from. Lengths are shares of the budget."""

    steps: int
    start: Literal["clean", "random", "borrowed", "best"]
    softness: float
    step: float = 2.0
    noise: float = 0.0
    momentum: float = 0.25
    # Starting outside the budget and shrinking into it finds basins that no local step leads to.
    overreach: float = 0.0
    # How evenly the rival classes share the gradient, where no single one is aimed at.
    temperature: float = 0.1
    # The power of the decay: 1 explores for longer, 2 spends more steps on the last details.
    fade: float = 2.0
    exact: bool = False


def ascend(
    standings: Standings, guide: Guide, recipe: Recipe, rows: Tensor, aims: Tensor | None = None
) -> Tensor:
    """Each row's best candidate. `aims` gives each row one wrong class to go for."""
    task = standings.task
    norm, eps = task.norm, task.eps
    steering = guide.exact if recipe.exact else guide.fast
    spread = guide.spread

    budget, goals = Budget.of(task, rows), task.goals[rows]
    ignored = _ignored_classes(task, goals, aims)
    point = budget.inside(_start(standings, recipe, rows))
    best, best_margins = point.clone(), torch.full_like(goals, -math.inf, dtype=point.dtype)
    velocity = torch.zeros_like(point)
    found, places = point.clone(), torch.arange(len(rows), device=rows.device)

    for index in range(recipe.steps):
        left = (1 - index / (recipe.steps - 1)) ** recipe.fade
        stretch = _stretch(recipe, index)
        sample = point
        if recipe.noise:
            jitter = norm.random(point, 2 * recipe.noise * left * eps, task.generator)
            sample = budget.inside(point + jitter, stretch)
        temperature = spread * (0.002 + recipe.temperature * left)
        loss = partial(_soft_margin, guide.scores, task.targeted, temperature)
        with guide.softened(recipe.softness * left):
            outputs, gradient = steering.gradient(sample, loss, goals, ignored)

        velocity = velocity.lerp_(_unit(gradient), 1 - recipe.momentum)
        length = eps * recipe.step * (0.02 + left)
        moved = point.add(norm.steepest(velocity), alpha=length)
        point = budget.inside(moved, _stretch(recipe, index + 1))
        if stretch > 1:
            continue

        margins = guide.scores.margin(outputs, goals, task.targeted)
        copy_where(margins >= best_margins, sample, best)
        best_margins = best_margins.maximum(margins)
        if index % steering.steps_between_checks == 0 and (won := margins > 0).any():
            standings.claim(rows[won], sample[won])
            found[places] = best
            keep = ~standings.broken[rows]
            budget, rows, places, goals = budget[keep], rows[keep], places[keep], goals[keep]
            ignored, point, velocity = ignored[keep], point[keep], velocity[keep]
            best, best_margins = best[keep], best_margins[keep]
            if not len(rows):
                break
    found[places] = best
    return found


def _stretch(recipe: Recipe, index: int) -> float:
    return 1 + recipe.overreach * max(0.0, 1 - 1.7 * index / (recipe.steps - 1))


def _start(standings: Standings, recipe: Recipe, rows: Tensor) -> Tensor:
    task = standings.task
    clean = task.images[rows]
    if recipe.start == "clean":
        return clean
    if recipe.start == "best":
        return standings.best[rows]
    start = clean + task.norm.random(clean, task.eps, task.generator)
    # A model's blind spots are often the same for every image, as after one-step training.
    if recipe.start == "borrowed" and len(donors := standings.recent_perturbations()):
        chosen = torch.randint(
            len(donors), rows.shape, generator=task.generator, device=rows.device
        )
        return clean + donors[chosen] + (start - clean) / 4
    return start


def _ignored_classes(task: Task, goals: Tensor, aims: Tensor | None) -> Tensor:
    classes = torch.arange(task.model.classes, device=goals.device)
    return classes == goals[:, None] if aims is None else classes != aims[:, None]


def _soft_margin(
    scores: Scores,
    targeted: bool,
    temperature: float,
    outputs: Tensor,
    goals: Tensor,
    ignored: Tensor,
) -> Tensor:
    """A linear loss whose gradient is that of the margin over a soft maximum of the rivals."""
    values = scores(outputs)
    rivals = (values.detach() / temperature).clamp(-HUGE, HUGE).masked_fill_(ignored, -math.inf)
    weights = rivals.softmax(1).scatter_(1, goals[:, None], -1.0)
    return values * (-weights if targeted else weights)


def _unit(gradient: Tensor) -> Tensor:
    return gradient / gradient.abs().mean((1, 2, 3), keepdim=True).clamp_(min=1e-37)
