"""CROWN (Zhang et al., 2018): a linear bound is carried back through the layers to the pixels."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from harness_bounds.activations import TINY, Identity, Line
from harness_bounds.intervals import Bounds
from harness_bounds.network import Network

# The coefficients of one pass should stay in the processor's cache.
PASS_VALUES, FEWEST_OBJECTIVES = 2**21, 16
MULTIPLIER_STEPS = 2
SUMMED_AT_ONCE = 16


def objectives_at_once(neurons: int) -> int:
    return max(FEWEST_OBJECTIVES, PASS_VALUES // max(neurons, 1))


class Pass(NamedTuple):
    """What a backward pass found, for each image and objective."""

    bound: Tensor
    on_pixels: Tensor
    # For each layer that has relaxed neurons: the coefficients on their h, and their lines.
    on_outputs: dict[int, Tensor]
    lines: dict[int, Line]


class Relaxation:
    """A network without the neurons that are zero, and with lines for those that are not linear.

    Those are the `relaxed` neurons, and come first in each layer. Tensors have the neurons, the
    images and the objectives for their axes.
    """

    def __init__(self, network: Network, bounds: Bounds) -> None:
        lowest, highest = bounds.lower.amin(1), bounds.upper.amax(1)
        kept, relaxed, self.counts = [], [lowest[:0].long()], dict[int, int]()
        for depth, layer in enumerate(network.layers):
            low, high = lowest[layer.span], highest[layer.span]
            is_live = ~layer.activation.is_zero(low, high)
            is_linear = layer.activation.is_identity(low, high)
            first, rest = ((is_live & each).nonzero()[:, 0] for each in (~is_linear, is_linear))
            kept.append(layer.span.start + torch.cat([first, rest]))
            if len(first):
                relaxed.append(layer.span.start + first)
                self.counts[depth] = len(first)
        self.kept, unstable = torch.cat(kept), torch.cat(relaxed)
        self.network = network.restricted(self.kept.cpu().numpy())
        self.lower, self.upper = bounds.lower[unstable], bounds.upper[unstable]
        self._pixels = bounds.take(0, kept[0])
        self._allowance = bounds.allowance.amax(1, keepdim=True)[self.kept]

    def by_layer(self, values: Tensor) -> dict[int, Tensor]:
        """Splits the values of the relaxed neurons."""
        return dict(zip(self.counts, values.split([*self.counts.values()]), strict=False))

    def enclosures(self, lower: Tensor, upper: Tensor) -> dict[int, Identity]:
        lows, highs = self.by_layer(lower[..., None]), self.by_layer(upper[..., None])
        return {
            depth: self.network.layers[depth].activation(lows[depth], highs[depth])
            for depth in self.counts
        }

    def backward(
        self,
        coefficients: Tensor,
        enclosures: dict[int, Identity],
        slopes: dict[int, Tensor] | None = None,
        on_inputs: dict[int, Tensor] | None = None,
    ) -> Pass:
        """Lower bounds on `coefficients`·h + `on_inputs`·z. It overwrites the coefficients."""
        network, bound = self.network, coefficients.new_zeros(coefficients.shape[1:])
        on_outputs, lines = {}, {}
        for depth in reversed(range(len(network.layers))):
            own = coefficients[network.layers[depth].span]
            if network.backward[depth]:
                own += network.backward[depth](coefficients)
            if enclosure := enclosures.get(depth):
                own = own[: self.counts[depth]]
                above = torch.lt(own, 0, out=torch.empty_like(own))
                line = enclosure.line(above, slopes[depth] if slopes else enclosure.slope)
                if slopes:
                    on_outputs[depth], lines[depth] = own.clone(), line
                bound += torch.mul(own, line.offset, out=above).sum(0)
                own *= line.slope
                if on_inputs:
                    own += on_inputs[depth]
        on_pixels, on_neurons, rest = own, coefficients[len(own) :], slice(len(own), None)
        bound += _dot(network.bias[rest, None], on_neurons)
        bound -= _dot(self._allowance[rest], on_neurons.abs_())
        return Pass(bound + self._minimum(on_pixels), on_pixels, on_outputs, lines)

    def minimiser(self, on_pixels: Tensor) -> Tensor:
        """The allowed pixels at which a linear function is least."""
        low, high = self._pixels.lower[..., None], self._pixels.upper[..., None]
        if self._pixels.radius is None:
            return on_pixels.sign().mul_((low - high) / 2).add_((low + high) / 2)
        return self._in_the_ball(on_pixels, self._pixels.radius)[0]

    def _minimum(self, on_pixels: Tensor) -> Tensor:
        low, high = self._pixels.lower, self._pixels.upper
        if self._pixels.radius is None:
            return _dot((low + high) / 2, on_pixels) - _dot((high - low) / 2, on_pixels.abs())
        point, penalty = self._in_the_ball(on_pixels, self._pixels.radius)
        return (on_pixels * point).sum(0) + penalty

    def _in_the_ball(self, on_pixels: Tensor, radius: float) -> tuple[Tensor, Tensor]:
        """The minimiser over the box, with the ball as a penalty. Any multiplier gives a bound."""
        pixels, multiplier = self._pixels, on_pixels.square().sum(0).sqrt() / radius
        low, high = ((each - pixels.clean)[..., None] for each in (pixels.lower, pixels.upper))
        for _ in range(1 + MULTIPLIER_STEPS):
            used = multiplier.clamp(min=TINY)
            change = (on_pixels / -used).clamp_(low, high)
            squared = change.square().sum(0)
            multiplier = used * squared.sqrt() / radius
        return change.add_(pixels.clean[..., None]), used / 2 * (squared - radius**2)


def _dot(values: Tensor, coefficients: Tensor) -> Tensor:
    """Over the neurons, in short sums, which round less than a matrix product's long one."""
    if values.shape[1] > 1 or not len(values):
        return (values[..., None] * coefficients).sum(0)
    if coefficients.stride(1) < coefficients.stride(2):
        return _dot(values, coefficients.mT).mT
    rows = torch.arange(len(values), device=values.device)
    sums = functional.embedding_bag(
        rows,
        coefficients.flatten(1),
        rows[::SUMMED_AT_ONCE].contiguous(),
        mode="sum",
        per_sample_weights=values[:, 0],
    )
    return sums.sum(0).view(coefficients.shape[1:])
