"""CROWN (Zhang et al., 2018): a linear bound is carried back through the layers to the pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from harness_bounds.activations import TINY, Identity, Line
from harness_bounds.intervals import Bounds
from harness_bounds.network import Lowered, Network

# The coefficients of one pass, which should stay in the processor's cache.
PASS_VALUES = 2**20
FEWEST_OBJECTIVES = 16
TILE_NEURONS = 512
MULTIPLIER_STEPS = 2


class Pass(NamedTuple):
    """What a backward pass found, for each image and objective."""

    bound: Tensor
    # The pixels at which the linear bound is least.
    point: Tensor
    # For each layer's relaxed neurons: the coefficients on h, and the lines that stood for σ.
    on_outputs: list[Tensor]
    lines: list[Line]


class Relaxation:
    """A network without the neurons that are zero, and with lines for those that are not linear.

    Those come first in each layer, and with the last layer they are the `relaxed` neurons.
    Tensors have the neurons, the images and the objectives for their axes.
    """

    def __init__(self, network: Network, bounds: Bounds) -> None:
        lowest, highest = bounds.lower.amin(1), bounds.upper.amax(1)
        parts, self.counts = [], list[int]()
        for layer in network.layers:
            low, high = lowest[layer.span], highest[layer.span]
            live = ~layer.activation.is_zero(low, high)
            relaxed = live & ~layer.activation.is_identity(low, high)
            if layer is network.layers[-1]:
                relaxed = torch.ones_like(live)
            first, rest = relaxed.nonzero()[:, 0], (live & ~relaxed).nonzero()[:, 0]
            parts.append(layer.span.start + torch.cat([first, rest]))
            self.counts.append(len(first))
        self.network = network.restricted(torch.cat(parts).cpu().numpy())
        self.bounds = bounds.take(0, torch.cat(parts))
        starts = [each.span.start for each in self.network.layers]
        places = [torch.arange(a, a + b) for a, b in zip(starts, self.counts, strict=True)]
        self.relaxed = torch.cat(places).to(lowest.device)
        self.limits = self.bounds.lower[self.relaxed], self.bounds.upper[self.relaxed]

    def enclosures(self, lower: Tensor, upper: Tensor) -> list[Identity]:
        """For each layer, from bounds on the relaxed neurons."""
        lows, highs = (each[..., None].split(self.counts) for each in (lower, upper))
        return [
            layer.activation(low, high)
            for layer, low, high in zip(self.network.layers, lows, highs, strict=True)
        ]

    def backward(
        self, objectives: Tensor, enclosures: list[Identity], slopes: Sequence[Tensor]
    ) -> Pass:
        """Lower bounds on `objectives`·z. It overwrites them with the coefficients on z."""
        network, bound = self.network, objectives.new_zeros(objectives.shape[1:])
        on_outputs, lines = list[Tensor](), list[Line]()
        for depth in reversed(range(len(network.layers))):
            own, count = objectives[network.layers[depth].span], self.counts[depth]
            coefficients = network.backward[depth](objectives)
            relaxed = coefficients[:count]
            above = torch.lt(relaxed, 0, out=torch.empty_like(relaxed))
            line = enclosures[depth].line(above, slopes[depth])
            on_outputs.insert(0, relaxed)
            lines.insert(0, line)
            if depth:
                own[:count].addcmul_(relaxed, line.slope)
                own[count:] += coefficients[count:]
                bound += (relaxed * line.offset).sum(0)
        neurons = slice(len(coefficients), None)
        bound += (objectives[neurons] * network.bias[neurons, None, None]).sum(0)
        bound -= objectives[neurons].abs_().mul_(self.bounds.allowance[neurons, :, None]).sum(0)
        least, point = self.minimum(coefficients)
        return Pass(bound + least, point, on_outputs, lines)

    def minimum(self, coefficients: Tensor) -> tuple[Tensor, Tensor]:
        """Of a linear function of the pixels, and where it lies."""
        bounds, count = self.bounds, len(coefficients)
        low, high, clean = (e[:count, :, None] for e in (bounds.lower, bounds.upper, bounds.clean))
        if bounds.radius is None:
            corner = coefficients.sign().mul_((low - high) / 2).add_((low + high) / 2)
            return (coefficients * corner).sum(0), corner
        # Over the ball within the box. Any multiplier for the ball gives a lower bound.
        multiplier = coefficients.square().sum(0).sqrt() / bounds.radius
        for step in range(MULTIPLIER_STEPS + 1):
            change = (coefficients / -multiplier.clamp_(min=TINY)).clamp_(low - clean, high - clean)
            squared = change.square().sum(0)
            if step < MULTIPLIER_STEPS:
                multiplier = multiplier * squared / bounds.radius**2
        point = change.add_(clean)
        return (coefficients * point).sum(0) + multiplier / 2 * (squared - bounds.radius**2), point


def refine(lowered: Lowered, bounds: Bounds, depth: int) -> bool:
    """Tightens the bounds of one layer's unstable neurons, a tile at a time, if it has any."""
    network, layer = lowered.network, lowered.network.layers[depth]
    unstable = torch.zeros_like(bounds.lower, dtype=torch.bool)
    unstable[layer.span] = layer.activation.is_unstable(
        bounds.lower[layer.span], bounds.upper[layer.span]
    )
    if not len(neurons := unstable.any(1).nonzero()[:, 0].cpu().numpy()):
        return False
    for tile in lowered.tiles(neurons, TILE_NEURONS):
        field = network.receptive_field(tile)
        ids, size = torch.from_numpy(field.ids).to(unstable.device), len(tile)
        local, wanted = bounds.take(0, ids), unstable[ids]
        counts, images = wanted[-size:].sum(0).sort(descending=True, stable=True)
        counts, first = [each for each in counts.tolist() if each], 0
        while first < len(counts):
            last = min(first + max(1, PASS_VALUES // (len(field) * counts[first])), len(counts))
            group, first = images[first:last], last
            part = local.take(1, group)
            _refine_last_layer(field, part)
            bounds.lower[ids[-size:, None], group] = part.lower[-size:]
            bounds.upper[ids[-size:, None], group] = part.upper[-size:]
    return True


def _refine_last_layer(network: Network, bounds: Bounds) -> None:
    """First on the side that could show a ReLU to be stable, which makes the other needless."""
    relaxation, layer = Relaxation(network, bounds), network.layers[-1]
    enclosures, count = relaxation.enclosures(*relaxation.limits), len(relaxation.network)
    slopes = [each.slope for each in enclosures]
    lower, upper = bounds.lower[layer.span].T, bounds.upper[layer.span].T
    likely = (bounds.clean[layer.span].T > 0) * 2.0 - 1
    for signs in (likely, -likely):
        unstable = layer.activation.is_unstable(lower, upper)
        order = (~unstable).byte().argsort(dim=1, stable=True)[:, : int(unstable.sum(1).max())]
        at_once = max(FEWEST_OBJECTIVES, PASS_VALUES // (count * len(lower)))
        for neurons in order.split(at_once, 1) if order.numel() else ():
            sign, objectives = signs.gather(1, neurons), lower.new_zeros(count, *neurons.shape)
            objectives[-lower.shape[1] :].scatter_(0, neurons[None], sign[None])
            found = relaxation.backward(objectives, enclosures, slopes).bound
            found = found.nan_to_num(-torch.inf, -torch.inf)
            lower.scatter_reduce_(1, neurons, found.where(sign > 0, -torch.inf), "amax")
            upper.scatter_reduce_(1, neurons, -found.where(sign < 0, -torch.inf), "amin")
