"""Optimised slopes (alpha-CROWN), with Lagrange multipliers for the splits (beta-CROWN).

Any slopes and multipliers give a valid bound. Its gradient in them comes from one forward pass
through the lines, from the point at which the bound is attained.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from harness_bounds.activations import TINY
from harness_bounds.crown import Pass, Relaxation
from harness_bounds.intervals import sanitised

# Adam's first steps: a share of the slope's range, and of the coefficient beside the multiplier.
SLOPE_RATE, MULTIPLIER_RATE, LAST_RATE = 0.2, 0.4, 0.3
OVERSHOOT = 1.5
MEAN_DECAY, SQUARE_DECAY = 0.5, 0.8
# A split that a multiplier enforces is moved out by this share, for the rounding of that term.
SPLIT_ROUNDING = 2**-17


class Domains(NamedTuple):
    """Each is a column. The objective is on the outputs, and the rest on the relaxed neurons."""

    objective: Tensor
    lower: Tensor
    upper: Tensor
    slopes: Tensor
    multipliers: Tensor

    @staticmethod
    def unsplit(relaxation: Relaxation, objective: Tensor) -> "Domains":
        """With CROWN's slopes."""
        limits = relaxation.lower, relaxation.upper
        lower, upper = (each.expand(-1, objective.shape[1]) for each in limits)
        slopes = _joined(lower, (e.slope for e in relaxation.enclosures(lower, upper).values()))
        return Domains(objective, lower, upper, slopes[..., 0], torch.zeros_like(lower))


class Optimum(NamedTuple):
    bound: Tensor
    domains: Domains
    # Of the last pass: the coefficients on the pixels, and what each neuron's lines cost it.
    on_pixels: Tensor
    losses: Tensor


class Adam:
    """Torch's has one rate for all values, and takes longer than a small network's pass."""

    def __init__(self, rates: Tensor) -> None:
        self.rates, self.steps = rates, 0
        self.mean, self.square = torch.zeros_like(rates), torch.zeros_like(rates)

    def move(self, gradient: Tensor, pace: float) -> Tensor:
        self.steps += 1
        self.mean.lerp_(gradient, (1 - MEAN_DECAY) / (1 - MEAN_DECAY**self.steps))
        self.square.lerp_(gradient.square(), (1 - SQUARE_DECAY) / (1 - SQUARE_DECAY**self.steps))
        return self.square.add(TINY).rsqrt_().mul_(self.mean).mul_(self.rates).mul_(pace)


def optimised(
    relaxation: Relaxation, domains: Domains, steps: int, aim: float | None = None
) -> Optimum:
    """The best bound on the way up. Near an `aim` the steps shrink, by Polyak's rule."""
    objective, lower, upper, *start = (each[..., None] for each in domains)
    enclosures = relaxation.enclosures(domains.lower, domains.upper)
    flattest = _joined(lower, (each.flattest for each in enclosures.values()))
    steepest = _joined(lower, (each.steepest for each in enclosures.values()))
    # The splits, as side·z ≥ edge.
    low, high = relaxation.lower[..., None], relaxation.upper[..., None]
    side = ((lower - low) - (high - upper)).sign()
    edge = side.relu() * lower - (-side).relu() * upper
    edge -= side.abs() * (SPLIT_ROUNDING * torch.maximum(-low, high))

    dual = torch.stack(start)
    least, most = (
        torch.stack([e, torch.full_like(e, end)])
        for e, end in ((flattest, 0), (steepest, torch.inf))
    )
    slopes, multipliers = dual.clamp_(least, most)
    best = torch.full_like(objective[0], -torch.inf)
    for step in range(steps + 1):
        values = _on_the_outputs(relaxation, objective)
        by_layer = relaxation.by_layer(slopes), relaxation.by_layer(multipliers * -side)
        found = relaxation.backward(values, enclosures, *by_layer)
        bound = sanitised(found.bound + (multipliers * edge).sum(0))
        best = torch.maximum(best, bound)
        if step == steps or not enclosures:
            break
        if not step:
            sizes = (found.on_outputs[depth].abs() for depth in enclosures)
            units = torch.cat([each + each.mean(0) / 2 for each in sizes])
            adam = Adam(torch.stack([SLOPE_RATE * (steepest - flattest), MULTIPLIER_RATE * units]))
        gradient = _gradient(relaxation, found, values)
        gradient[1].mul_(-side).add_(edge)
        move = (
            adam.move(gradient, LAST_RATE ** (step / steps)).add_(dual).clamp_(least, most) - dual
        )
        if aim is not None:
            gain = gradient.mul_(move).abs_().sum((0, 1)).clamp_(min=TINY)
            move *= (OVERSHOOT * (aim - bound).abs() / gain).clamp_(max=1)
        dual.add_(move).clamp_(least, most)
    losses = _joined(lower, (e.loss(found.on_outputs[depth]) for depth, e in enclosures.items()))
    domains = domains._replace(slopes=slopes[..., 0], multipliers=multipliers[..., 0])
    return Optimum(best[:, 0], domains, found.on_pixels, losses[..., 0])


def plain(relaxation: Relaxation, objective: Tensor) -> Tensor:
    """CROWN's own bound."""
    enclosures = relaxation.enclosures(relaxation.lower, relaxation.upper)
    found = relaxation.backward(_on_the_outputs(relaxation, objective[..., None]), enclosures)
    return sanitised(found.bound[:, 0])


def _on_the_outputs(relaxation: Relaxation, objective: Tensor) -> Tensor:
    coefficients = objective.new_zeros(len(relaxation.network), *objective.shape[1:])
    coefficients[-len(objective) :] = objective
    return coefficients


def _gradient(relaxation: Relaxation, found: Pass, after: Tensor) -> Tensor:
    """In each relaxed neuron's slope, and in a coefficient on its z. It overwrites `after`."""
    network, in_slopes, values = relaxation.network, [], []
    after[network.layers[0].span] = relaxation.minimiser(found.on_pixels)
    for depth in range(1, max(found.lines) + 1):
        span = network.layers[depth].span
        torch.add(network.forward[depth](after), network.bias[span, None, None], out=after[span])
        if line := found.lines.get(depth):
            relaxed = after[span][: relaxation.counts[depth]]
            values.append(relaxed.clone())
            in_slopes.append(found.on_outputs[depth] * (relaxed - line.pivot))
            relaxed.mul_(line.slope).add_(line.offset)
    return torch.cat(in_slopes + values).view(2, -1, *after.shape[1:])


def _joined(like: Tensor, layers: Iterable[Tensor]) -> Tensor:
    """There may be no layers."""
    return torch.cat([like.new_empty(0, like.shape[1], 1), *layers])
