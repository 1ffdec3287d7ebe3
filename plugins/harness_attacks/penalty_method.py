"""The penalty method: minimise ‖δ‖² − λ·min(lead, c) with Adam, and search for each image's λ.

It is Carlini and Wagner's method, in the form of Algorithm 1 of Zhang et al.'s paper on ECOC.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import pydantic
import torch
from torch import Tensor

from harness import Setting
from harness.search import NORMS, ActiveSet, Steering, Work
from harness_attacks.line_search import Accepts, across_boundary, onto_boundary

# Progress is measured over a span of two checks. Adam swings past the boundary and back, and half
# a swing would look like a stall.
CHECKS_PER_ROUND, FEWEST_STEPS_PER_CHECK = 20, 10
# The least gain in a span, as a share of the loss: on the way to a success, and otherwise.
STALLED, SETTLED = 2e-3, 3e-2
# For how many spans a gain is expected to go on, and for how many at best.
AHEAD, FAR_AHEAD = 2, 8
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
    """`lead` and `margin` take the steered outputs and the rows of `images` that they belong to.

    `lead` is what the attack raises to the confidence. `margin` is positive where the decision is
    the wanted one, and `confirmed` says which images the real model is sure to decide so.
    """

    images: Tensor
    steering: Callable[..., Steering]
    lead: Callable[[Tensor, Tensor], Tensor]
    margin: Callable[[Tensor, Tensor], Tensor]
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

    def goal(outputs: Tensor, rows: Tensor) -> Tensor:
        margin = problem.margin(outputs, rows)
        if settings.confidence:
            return margin.minimum(problem.lead(outputs, rows) - settings.confidence)
        return margin

    def uphill(images: Tensor, rows: Tensor) -> Tensor:
        return exact.gradient(images, goal, rows)[1]

    result = problem.images.clone()
    rows = torch.arange(len(result), device=result.device)
    succeeded = torch.zeros_like(rows, dtype=torch.bool)
    # A success that only the bfloat16 copy believes in is moved across the real model's boundary.
    # Only if that fails is it searched for again on the real model, which is far slower.
    for steering in [fast, exact] if fast.choices["precision"] == "bfloat16" else [fast]:
        found = _search_weights(problem, settings, steering, rows)
        won = found.best_scores.isfinite()
        rows, candidates = rows[won], found.best[won]
        clean = problem.images[rows]
        if steering.choices["precision"] == "bfloat16":
            candidates = across_boundary(clean, candidates, rows, accepts, uphill)
        result[rows], succeeded[rows] = onto_boundary(clean, candidates, rows, accepts)
        rows = rows[~succeeded[rows]]
        if not len(rows):
            break
    return result, succeeded


def work_of_solving(setting: Setting, aims: int = 1) -> Work:
    """With that many searches for each image. A round can end no sooner than its third check."""
    options = setting.options
    rounds, steps = options.rounds, options.steps
    fewest = min(3 * _steps_per_check(steps), steps) if options.stop_early else steps
    return Work(aims * rounds * fewest, aims * rounds * steps, calls=rounds * steps)


def _steps_per_check(steps: int) -> int:
    return max(FEWEST_STEPS_PER_CHECK, math.ceil(steps / CHECKS_PER_ROUND))


def next_weights(weights: Tensor, won: Tensor, low: Tensor, high: Tensor) -> tuple[Tensor, ...]:
    """λ grows tenfold until a success and is then bisected. Returns it with its new bounds."""
    low, high = torch.where(won, low, weights), torch.where(won, weights, high)
    return torch.where(high.isinf(), (10 * weights).clamp(max=1e12), (low + high) / 2), low, high


def penalty(lead: Tensor, confidence: float) -> Tensor:
    """−min(lead, c), plus the constant c, so that it ends at 0."""
    return (confidence - lead).clamp(min=0)


def _search_weights(
    problem: Problem, settings: Settings, steering: Steering, rows: Tensor
) -> ActiveSet:
    """A success scores the negative of its length, so the best point is the smallest success."""
    found = ActiveSet(problem.images[rows], rows)
    low = found.best.new_zeros(len(rows))
    weights, high = low + settings.initial_weight, low + math.inf
    for _ in range(settings.rounds):
        search = _minimise(problem, settings, steering, found, weights)
        found.offer(search.best, search.best_scores)
        weights, low, high = next_weights(weights, search.best_scores.isfinite(), low, high)
    return found


def _minimise(
    problem: Problem, settings: Settings, steering: Steering, found: ActiveSet, weights: Tensor
) -> ActiveSet:
    """One round: Adam from δ = 0, with a fixed λ for each image."""

    def weighted_penalty(outputs: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        return weights * penalty(problem.lead(outputs, rows), settings.confidence)

    search = ActiveSet(
        found.points.clone(),
        found.rows,
        check_every=_steps_per_check(settings.steps),
        clean=found.points,
        weights=weights,
        record=found.best_scores.square(),
        rates=torch.full_like(weights, settings.step_size),
        mean=torch.zeros_like(found.points),
        square=torch.zeros_like(found.points),
        # The lowest loss and penalty: now, at the last check and at the one before.
        lowest=weights.new_full((len(weights), 3, 2), math.inf),
    )
    for step in search.steps(settings.steps):
        images, rows, now = search.points, search.rows, search.state
        outputs, gradient = steering.gradient(images, weighted_penalty, rows, now.weights)
        delta, success = images - now.clean, problem.margin(outputs, rows) > 0
        size, lead = NORMS["l2"].size(delta), problem.lead(outputs, rows)
        if settings.confidence:
            success &= lead >= settings.confidence
        search.offer(images, torch.where(success, -size, math.nan))
        shortfall = penalty(lead, settings.confidence)
        loss = size.square() + now.weights * shortfall
        now.lowest[:, 0].clamp_(max=torch.stack([loss, shortfall], 1))
        now.rates = torch.where(success, now.rates * settings.step_decay, now.rates)
        update = _adam(gradient.add_(delta, alpha=2), now.mean, now.square, step + 1)
        images.addcmul_(update, now.rates.view(-1, 1, 1, 1)).clamp_(0, 1)
        if search.checking and settings.stop_early:
            succeeded = search.best_scores[search.places].isfinite()
            search.finish(~_promising(now.lowest[:, 0], now.lowest[:, 2], succeeded, now.record))
            now.lowest = now.lowest[:, [0, 0, 1]]
    return search


def _promising(lowest: Tensor, earlier: Tensor, succeeded: Tensor, record: Tensor) -> Tensor:
    """The rows whose round may still change something, from their lowest loss and penalty.

    After a success, the next λ is settled. Then only a smaller success counts, which takes a loss
    clearly below `record`, the smallest ‖δ‖² of earlier rounds. Before one, the loss must fall, and
    unless it falls fast the penalty must be on its way to 0.
    """
    (loss, shortfall), (gain, advance) = lowest.T, (earlier - lowest).T
    falling = gain > SETTLED * loss
    closing_in = falling & (loss - AHEAD * gain < (1 - SETTLED) * record)
    arriving = (gain > STALLED * loss) & (FAR_AHEAD * advance > shortfall)
    return torch.where(succeeded, closing_in, falling | arriving)


def _adam(gradient: Tensor, mean: Tensor, square: Tensor, step: int) -> Tensor:
    """Adam's update at a rate of 1. Unlike torch's optimizer, it lets images leave the batch."""
    mean.lerp_(gradient, 0.1 / (1 - 0.9**step))
    square.lerp_(gradient.square_(), 0.001 / (1 - 0.999**step))
    return mean / (-1e-8 - square.sqrt())
