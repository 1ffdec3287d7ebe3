"""Optimised slopes (α-CROWN, Xu et al., 2021), with multipliers for splits (β-CROWN, Wang et al.).

Any slopes and multipliers give a valid bound. Its gradient in them comes from one forward pass
through the lines, from the point at which the bound is attained.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from harness_bounds.activations import TINY
from harness_bounds.crown import Pass, Relaxation

K = dict(la=0.3, lb=0.3, b1=0.5, b2=0.8, last=0.3, floor=0.1, st=3, warm=0.5, B=32, hope=1.5)
# A split that a multiplier enforces is moved out by this share, for the rounding of that term.
SPLIT_ROUNDING = 2**-17


class Domains(NamedTuple):
    """Each is a column: an objective on the relaxed neurons, their bounds, and the α and β."""

    objective: Tensor
    lower: Tensor
    upper: Tensor
    slopes: Tensor
    multipliers: Tensor

    @staticmethod
    def unsplit(relaxation: Relaxation, objective: Tensor) -> "Domains":
        """With CROWN's slopes."""
        lower, upper = (each.expand_as(objective) for each in relaxation.limits)
        slopes = torch.cat([each.slope for each in relaxation.enclosures(lower, upper)])[..., 0]
        return Domains(objective, lower, upper, slopes, torch.zeros_like(objective))


class Optimum(NamedTuple):
    bound: Tensor
    domains: Domains
    # Of the last pass: the pixels that attain it, and what each neuron's lines cost it.
    point: Tensor
    losses: Tensor


def optimised(relaxation: Relaxation, domains: Domains, steps: int) -> Optimum:
    """The best bound on Adam's way up."""
    objective, lower, upper, *start = (each[..., None] for each in domains)
    enclosures = relaxation.enclosures(domains.lower, domains.upper)
    flattest = torch.cat([each.flattest for each in enclosures])
    steepest = torch.cat([each.steepest for each in enclosures])
    # The splits, as side·z ≥ edge.
    low, high = (each[..., None] for each in relaxation.limits)
    side = ((lower - low) - (high - upper)).sign()
    edge = side.relu() * lower - (-side).relu() * upper
    edge -= side.abs() * (SPLIT_ROUNDING * torch.maximum(-low, high))

    dual = torch.stack(start)
    slopes, multipliers = dual
    mean, square, rates = (torch.zeros_like(dual) for _ in range(3))
    best = torch.full_like(objective[0], -torch.inf)
    for step in range(steps + 1):
        slopes.clamp_(flattest, steepest), multipliers.clamp_(min=0)
        on_neurons = objective.new_zeros(len(relaxation.network), *objective.shape[1:])
        on_neurons.index_copy_(0, relaxation.relaxed, objective.addcmul(multipliers, side, value=-1))
        found = relaxation.backward(on_neurons, enclosures, slopes.split(relaxation.counts))
        best = torch.fmax(best, (found.bound + (multipliers * edge).sum(0)).nan_to_num(posinf=0))
        if step == steps:
            break
        if not step:
            sizes = [each.abs() + K["floor"] * each.abs().mean(0) for each in found.on_outputs]
            rates[0], rates[1] = K["la"] * (steepest - flattest), K["lb"] * torch.cat(sizes)
        gradient = _gradient(relaxation, found, on_neurons)
        gradient[1].mul_(-side).add_(edge)
        mean.lerp_(gradient, (1 - K["b1"]) / (1 - K["b1"] ** (step + 1)))
        square.lerp_(gradient.square_(), (1 - K["b2"]) / (1 - K["b2"] ** (step + 1)))
        dual.addcdiv_(mean * rates, square.add(TINY).sqrt_(), value=K["last"] ** (step / steps))
    losses = [each.loss(on) for each, on in zip(enclosures, found.on_outputs, strict=True)]
    domains = domains._replace(slopes=slopes[..., 0], multipliers=multipliers[..., 0])
    return Optimum(best[:, 0], domains, found.point[..., 0], torch.cat(losses)[..., 0])


def _gradient(relaxation: Relaxation, found: Pass, after: Tensor) -> Tensor:
    """In each relaxed neuron's slope, and in a coefficient on its z. It overwrites `after`."""
    network, in_slopes, values = relaxation.network, [], []
    after[network.layers[0].span] = found.point
    for depth in range(1, len(network.layers)):
        span, line = network.layers[depth].span, found.lines[depth]
        before = network.forward[depth](after).add_(network.bias[span, None, None])
        after[span], before = before, before[: len(line.slope)]
        torch.addcmul(line.offset, line.slope, before, out=after[span][: len(before)])
        in_slopes.append(found.on_outputs[depth] * (before - line.pivot))
        values.append(before)
    return torch.cat(in_slopes + values).unflatten(0, (2, -1))
