"""One run of projected gradient ascent, in which smoothing, noise and step all fade to nothing."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor

from harness import Task
from harness.search import HUGE, Criterion, Search
from harness_attacks.adaptive import bpda
from harness_attacks.adaptive.scores import Scores
from harness_attacks.adaptive.surrogates import Surrogate
from harness_attacks.strongest.incumbents import Incumbents

# What is left when all has faded: of the first step, and as a temperature.
LAST_STEP_SHARE, LAST_TEMPERATURE = 0.02, 0.002
# The budget has shrunk to its true size after this share of the steps.
OVERREACH_SPAN = 1 / 1.7
# A borrowed start keeps this share of a random one, so that no two are alike.
BORROWED_NOISE = 1 / 4
# An L2 budget can move a few pixels far. So the runs that explore, which are those at least this
# soft, get softer and overreach, and the others get more noise.
EXPLORING_SOFTNESS = 0.3
L2_SOFTNESS_FACTOR, L2_OVERREACH, L2_NOISE_FACTOR = 1.6, 1.0, 2
# The bias of the activations is gone after this share of the steps.
BIAS_SPAN = 0.4
# Rprop's factors for a pixel that keeps its direction and for one that turns, and their limits.
SPEED_UP, SLOW_DOWN, SLOWEST, FASTEST = 1.2, 0.6, 0.02, 2.0


@dataclass(frozen=True)
class Ascent:
    """The values that a run starts from. Lengths are shares of the budget."""

    steps: int
    # `borrowed` is a perturbation that broke another image, and `best` the image's own best.
    start: Literal["clean", "random", "borrowed", "best"]
    # The blur of the BPDA derivatives, as a share of the spread of each activation's input.
    softness: float
    step: float = 2.0
    # How far from the point its gradient is taken.
    noise: float = 0.0
    momentum: float = 0.25
    # Starting outside the budget and shrinking into it finds basins that no local step leads to.
    overreach: float = 0.0
    # How evenly the rival classes share the gradient, where no single one is aimed at.
    temperature: float = 0.1
    # The power of the decay: 1 explores for longer, 2 spends more steps on the last details.
    fade: float = 2.0
    # Whether the gradient must be in float32.
    exact: bool = False
    # Whether each pixel has a step size of its own. One size for all zigzags across a narrow ridge.
    rprop: bool = False
    # The strength of `bpda.Bias`.
    bias: float = 0.0

    def __call__(
        self, incumbents: Incumbents, surrogate: Surrogate, rows: Tensor, aims: Tensor | None
    ) -> Search:
        ascent = self.under_l2() if incumbents.task.threat.name == "l2" else self
        return ascend(incumbents, surrogate, ascent, rows, aims)

    def under_l2(self) -> Self:
        if self.rprop:
            return self
        if self.softness < EXPLORING_SOFTNESS:
            return replace(self, noise=L2_NOISE_FACTOR * self.noise)
        return replace(self, softness=L2_SOFTNESS_FACTOR * self.softness, overreach=L2_OVERREACH)

    def starting_points(self, incumbents: Incumbents, rows: Tensor) -> Tensor:
        task = incumbents.task
        clean = task.images[rows]
        if self.start == "clean":
            return clean
        if self.start == "best":
            return incumbents.best[rows]
        noise = task.threat.random(clean, task.eps, task.generator)
        # A model's blind spots are often the same for every image, as after one-step training.
        if self.start == "borrowed" and len(donors := incumbents.recent_perturbations()):
            chosen = torch.randint(
                len(donors), rows.shape, generator=task.generator, device=rows.device
            )
            return clean + donors[chosen] + BORROWED_NOISE * noise
        return clean + noise

    def stretch(self, step: int) -> float:
        """The budget at this step, as a multiple of the true one."""
        return 1 + self.overreach * max(0.0, 1 - step / (self.steps - 1) / OVERREACH_SPAN)

    def moved(self, search: Search, length: float, stretch: float) -> Tensor:
        """The points after a step along their velocity, within `stretch` times the budget."""
        direction = search.task.threat.steepest(search.state.velocity)
        return search.region.confine(search.points.add(direction, alpha=length), stretch)


def ascend(
    incumbents: Incumbents,
    surrogate: Surrogate,
    ascent: Ascent,
    rows: Tensor,
    aims: Tensor | None,
    *,
    start: Tensor | None = None,
    rates: Tensor | None = None,
) -> Search:
    """The finished search. `aims` gives each row one wrong class to go for.

    `start` replaces the ascent's own, and `rates` are Rprop's first factors for each pixel.
    """
    task = incumbents.task
    start = ascent.starting_points(incumbents, rows) if start is None else start
    memory: dict[str, Any] = {"velocity": torch.zeros_like(start)}
    if ascent.rprop:
        memory["last_move"] = torch.zeros_like(start)
        memory["rates"] = torch.ones_like(start) if rates is None else rates
    search = Search(
        task,
        rows,
        start=task.region[rows].confine(start),
        steering=surrogate.exact if ascent.exact else surrogate.fast,
        margin=surrogate.scores.margin,
        ignored=ignored_classes(task, rows, aims),
        **memory,
    )
    spread = surrogate.spread
    with bpda.biased(surrogate.relaxation.spreads.values(), task.generator) as bias:
        for step in search.steps(ascent.steps):
            state, region, sample = search.state, search.region, search.points
            left, stretch = (1 - step / (ascent.steps - 1)) ** ascent.fade, ascent.stretch(step)
            bias.strength = ascent.bias * max(0.0, 1 - step / ascent.steps / BIAS_SPAN)
            if ascent.noise:
                reach = 2 * ascent.noise * left * task.eps
                jitter = task.threat.random(sample, reach, task.generator)
                sample = region.confine(sample + jitter, stretch)
            temperature = spread * (LAST_TEMPERATURE + ascent.temperature * left)
            loss = partial(tempered_margin, surrogate.scores, temperature)
            length = task.eps * ascent.step * (LAST_STEP_SHARE + left)
            surrogate.soften(ascent.softness * left, length)
            gradient = search.gradient(loss, state.ignored, at=sample, observed=False)
            if stretch == 1:
                search.observe(sample, search.outputs)
            state.velocity.lerp_(_unit(gradient), 1 - ascent.momentum)
            moved = ascent.moved(search, length, ascent.stretch(step + 1))
            search.points = _by_rprop(search, moved) if ascent.rprop else moved
    return search


def _by_rprop(search: Search, moved: Tensor) -> Tensor:
    """Riedmiller and Braun's rule, on the projected step, so that it suits any region."""
    state, move = search.state, moved - search.points
    factors = torch.where(move * state.last_move < 0, SLOW_DOWN, SPEED_UP)
    state.last_move, state.rates = move, factors.mul_(state.rates).clamp_(SLOWEST, FASTEST)
    return search.region.confine(search.points.addcmul(state.rates, move))


def ignored_classes(task: Task, rows: Tensor, aims: Tensor | None) -> Tensor:
    classes = torch.arange(task.model.width, device=rows.device)
    return classes == task.goals[rows, None] if aims is None else classes != aims[:, None]


def tempered_margin(
    scores: Scores, temperature: float, criterion: Criterion, outputs: Tensor, ignored: Tensor
) -> Tensor:
    values = scores(outputs)
    preference = (values.detach() / temperature).clamp(-HUGE, HUGE)
    return criterion.soft_margin(values, preference.masked_fill_(ignored, -math.inf))


def _unit(gradient: Tensor) -> Tensor:
    return gradient / gradient.abs().mean((1, 2, 3), keepdim=True).clamp_(min=1e-37)
