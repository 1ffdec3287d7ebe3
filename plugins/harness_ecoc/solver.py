"""Algorithm 1, batched: minimise ‖δ‖² − λ·min(lead, c) with Adam, and search for each image's λ."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

import pydantic
import torch
from torch import Tensor

from harness import NORMS, Steering, copy_where
from harness_ecoc.ray import Accepts, onto_boundary

CHECKS_PER_ROUND = 10
# Adam swings past the boundary and back, and half a swing would look like a stall.
FEWEST_STEPS_PER_CHECK = 20
# The least gain between checks, as a share of the loss, before and after a success.
STALLED, SETTLED = 2e-3, 3e-2
# For how many checks a gain is expected to go on.
AHEAD = 2
Decay = Annotated[float, pydantic.Field(gt=0, le=1)]


@pydantic.dataclasses.dataclass(frozen=True, config=pydantic.ConfigDict(extra="forbid"))
class Settings:
    """The paper's c, rounds of binary search, iterations, step size and λ₀, with its defaults."""

    confidence: pydantic.NonNegativeFloat = 0.0
    rounds: pydantic.PositiveInt = 10
    steps: pydantic.PositiveInt = 1000
    step_size: pydantic.PositiveFloat = 0.005
    initial_weight: pydantic.PositiveFloat = 0.01
    stop_early: bool = True
    step_decay: Decay = 0.97


PAPER = Settings()


@dataclass(frozen=True)
class Problem:
    """`lead` and `won` take the steered outputs and the rows of `images` that they belong to.

    `lead` is what the attack raises to the confidence. `won` says whether the decision is the
    wanted one, and `confirmed` says the same of images, on the real model and with a margin.
    """

    images: Tensor
    steering: Callable[..., Steering]
    lead: Callable[[Tensor, Tensor], Tensor]
    won: Callable[[Tensor, Tensor], Tensor]
    confirmed: Accepts


def solve(problem: Problem, settings: Settings) -> tuple[Tensor, Tensor]:
    """Each image's smallest success, or else the image itself, and which ones succeeded."""
    fast, exact = problem.steering(), problem.steering(copy=False)

    def accepts(images: Tensor, rows: Tensor) -> Tensor:
        sure = problem.confirmed(images, rows)
        if settings.confidence:
            # With room for the rounding that differs between batch sizes.
            sure &= problem.lead(exact(images), rows) >= settings.confidence * (1 + 1e-5)
        return sure

    result = problem.images.clone()
    rows = torch.arange(len(result), device=result.device)
    succeeded = torch.zeros_like(rows, dtype=torch.bool)
    # A success that only the bfloat16 copy believes in is searched for again on the real model.
    for steering in [fast, exact] if fast.choices["precision"] == "bfloat16" else [fast]:
        search = _Search(problem, settings, steering)
        search.run(rows)
        rows = search.smallest.isfinite().nonzero()[:, 0]
        result[rows], succeeded[rows] = onto_boundary(
            problem.images[rows], search.best[rows], rows, accepts
        )
        rows = rows[~succeeded[rows]]
        if not len(rows):
            break
    return result, succeeded


def next_weights(weights: Tensor, won: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, ...]:
    """λ grows tenfold until a success and is then bisected. Returns it with its new bounds."""
    low, high = torch.where(won, low, weights), torch.where(won, weights, high)
    return torch.where(high.isinf(), (10 * weights).clamp(max=1e12), (low + high) / 2), low, high


def penalty(lead: Tensor, confidence: float) -> Tensor:
    """−min(lead, c), plus the constant c, so that it ends at 0."""
    return (confidence - lead).clamp(min=0)


@dataclass
class _Round:
    """Where the rows that are still in a round stand."""

    rows: Tensor
    weights: Tensor
    clean: Tensor
    images: Tensor
    # Adam's rate and moments.
    rates: Tensor
    mean: Tensor
    square: Tensor
    # The smallest success of this round, with its size, and the lowest loss.
    best: Tensor
    smallest: Tensor
    lowest: Tensor

    @classmethod
    def start(cls, rows: Tensor, weights: Tensor, clean: Tensor, step_size: float) -> Self:
        return cls(
            rows=rows,
            weights=weights,
            clean=clean,
            images=clean.clone(),
            rates=torch.full_like(weights, step_size),
            mean=torch.zeros_like(clean),
            square=torch.zeros_like(clean),
            best=clean.clone(),
            smallest=torch.full_like(weights, math.inf),
            lowest=torch.full_like(weights, math.inf),
        )

    def only(self, kept: Tensor) -> Self:
        return type(self)(*(each[kept] for each in vars(self).values()))


class _Search:
    """The rounds of one batch. `best` and `smallest` hold each row's smallest success so far."""

    def __init__(self, problem: Problem, settings: Settings, steering: Steering) -> None:
        self.problem, self.settings, self.steering = problem, settings, steering
        self.best = problem.images.clone()
        self.smallest = self.best.new_full((len(self.best),), math.inf)

    def run(self, rows: Tensor) -> None:
        low = self.best.new_zeros(len(rows))
        weights, high = low + self.settings.initial_weight, low + math.inf
        for _ in range(self.settings.rounds):
            weights, low, high = next_weights(weights, self._round(rows, weights)[rows], low, high)

    def _round(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Adam from δ = 0. Returns, for all of the problem's images, whether it succeeded."""
        settings, record = self.settings, self.smallest.square()
        now = _Round.start(rows, weights, self.problem.images[rows], settings.step_size)
        succeeded, lowest_before = torch.zeros_like(record, dtype=torch.bool), now.lowest
        stretch = max(FEWEST_STEPS_PER_CHECK, math.ceil(settings.steps / CHECKS_PER_ROUND))
        for first in range(1, settings.steps + 1, stretch):
            for step in range(first, min(first + stretch, settings.steps + 1)):
                self._step(now, step)
            succeeded[now.rows] = now.smallest.isfinite()
            better = (now.smallest < self.smallest[now.rows]).nonzero()[:, 0]
            improved = now.rows[better]
            self.best[improved], self.smallest[improved] = now.best[better], now.smallest[better]
            if settings.stop_early:
                won = succeeded[now.rows]
                now = now.only(_promising(now.lowest, lowest_before, won, record[now.rows]))
                lowest_before = now.lowest
            if not len(now.rows):
                break
        return succeeded

    def _step(self, now: _Round, step: int) -> None:
        problem, settings = self.problem, self.settings
        outputs, gradient = self.steering.gradient(now.images, self._loss, now.rows, now.weights)
        delta, success = now.images - now.clean, problem.won(outputs, now.rows)
        size, lead = NORMS["l2"].size(delta), problem.lead(outputs, now.rows)
        if settings.confidence:
            success &= lead >= settings.confidence
        better = success & (size < now.smallest)
        copy_where(better, now.images, now.best)
        now.smallest = torch.where(better, size, now.smallest)
        loss = size.square() + now.weights * penalty(lead, settings.confidence)
        now.lowest = now.lowest.minimum(loss)
        now.rates = torch.where(success, now.rates * settings.step_decay, now.rates)
        update = _adam(gradient.add_(delta, alpha=2), now.mean, now.square, step)
        now.images.addcmul_(update, now.rates.view(-1, 1, 1, 1)).clamp_(0, 1)

    def _loss(self, outputs: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        return weights * penalty(self.problem.lead(outputs, rows), self.settings.confidence)


def _promising(loss: Tensor, loss_before: Tensor, succeeded: Tensor, record: Tensor) -> Tensor:
    """The rows whose round may still change something.

    After a success, the next λ is settled. Then only a smaller success counts, which takes a loss
    clearly below `record`, the smallest ‖δ‖² of earlier rounds.
    """
    gain = loss_before - loss
    closing_in = (gain > SETTLED * loss) & (loss - AHEAD * gain < (1 - SETTLED) * record)
    return torch.where(succeeded, closing_in, gain > STALLED * loss).nonzero()[:, 0]


def _adam(gradient: Tensor, mean: Tensor, square: Tensor, step: int) -> Tensor:
    """Adam's update at a rate of 1. Unlike torch's optimizer, it lets images leave the batch."""
    mean.lerp_(gradient, 0.1 / (1 - 0.9**step))
    square.lerp_(gradient.square_(), 0.001 / (1 - 0.999**step))
    return mean / (-1e-8 - square.sqrt())
