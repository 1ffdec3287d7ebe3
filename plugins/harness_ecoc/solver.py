"""Algorithm 1, batched: minimise ‖δ‖² − λ·min(lead, c) with Adam, and search for each image's λ."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import pydantic
import torch
from torch import Tensor
from torch.optim.adam import adam

from harness import NORMS, Steering
from harness_ecoc.ray import Accepts, onto_boundary

CHECKS_PER_ROUND = 10
STALLED = 0.9999


@pydantic.dataclasses.dataclass(frozen=True, config=pydantic.ConfigDict(extra="forbid"))
class Settings:
    """The paper's c, rounds of binary search, iterations, step size and λ₀, with its defaults."""

    confidence: pydantic.NonNegativeFloat = 0.0
    rounds: pydantic.PositiveInt = 10
    steps: pydantic.PositiveInt = 1000
    step_size: pydantic.PositiveFloat = 0.005
    initial_weight: pydantic.PositiveFloat = 0.01
    stop_early: bool = True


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
        best, believed = _search_weights(problem, settings, steering, rows)
        rows = rows[believed]
        result[rows], succeeded[rows] = onto_boundary(
            problem.images[rows], best[believed], rows, accepts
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


def _search_weights(
    problem: Problem, settings: Settings, steering: Steering, rows: Tensor
) -> tuple[Tensor, Tensor]:
    best = problem.images[rows]
    low = best.new_zeros(len(rows))
    weights, high, smallest = low + settings.initial_weight, low + math.inf, low + math.inf
    for _ in range(settings.rounds):
        found, size = _descend(problem, settings, steering, rows, weights)
        best[size < smallest] = found[size < smallest]
        smallest = torch.minimum(smallest, size)
        weights, low, high = next_weights(weights, size.isfinite(), low, high)
    return best, smallest.isfinite()


def _descend(
    problem: Problem, settings: Settings, steering: Steering, rows: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """One round from δ = 0: each row's smallest success, and its size, infinite for none."""

    def loss(outputs: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        return weights * penalty(problem.lead(outputs, rows), settings.confidence)

    clean = problem.images[rows]
    best, smallest = clean.clone(), torch.full_like(weights, math.inf)
    images, mean, square = clean.clone(), torch.zeros_like(clean), torch.zeros_like(clean)
    lowest, at_last_check = smallest.clone(), smallest.clone()
    going, count = torch.arange(len(rows), device=rows.device), clean.new_zeros(())
    for step in range(1, settings.steps + 1):
        outputs, gradient = steering.gradient(images, loss, rows, weights)
        delta, lead = images - clean, problem.lead(outputs, rows)
        size = NORMS["l2"].size(delta)
        better = problem.won(outputs, rows) & (size < smallest[going])
        if settings.confidence:
            better &= lead >= settings.confidence
        best[going[better]], smallest[going[better]] = images[better], size[better]
        lowest = lowest.minimum(size.square() + weights * penalty(lead, settings.confidence))
        gradient = delta.mul_(2).add_(gradient)
        _adam_step(images, gradient, mean, square, count, settings.step_size)
        images.clamp_(0, 1)
        if settings.stop_early and step % math.ceil(settings.steps / CHECKS_PER_ROUND) == 0:
            moving = lowest < STALLED * at_last_check
            going, rows, weights, clean, images, mean, square, lowest = (
                each[moving] for each in (going, rows, weights, clean, images, mean, square, lowest)
            )
            at_last_check = lowest
            if not len(going):
                break
    return best, smallest


def _adam_step(
    images: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, count: Tensor, size: float
) -> None:
    """Torch's Adam without its optimizer object, so that finished images can leave its state."""
    adam(
        [images],
        [gradient],
        [mean],
        [square],
        [],
        [count],
        fused=True,
        amsgrad=False,
        beta1=0.9,
        beta2=0.999,
        lr=size,
        weight_decay=0.0,
        eps=1e-8,
        maximize=False,
    )
