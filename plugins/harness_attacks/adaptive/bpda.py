"""Backward pass differentiable approximation (BPDA): the same values, with wider derivatives.

Robust training teaches a network to switch its ReLUs off across most of the budget, so the exact
gradient is blind to a unit that a larger step would switch on. Each slope here is the derivative of
a blurred version of the function, and `softness` is the blur as a share of the input's spread.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# Past this typical input, tanh is flat in float32 for all practical purposes.
SATURATED = 5.0


@dataclass
class Bias:
    """A random, lasting shift of where each unit of each row seems to switch on.

    An ascent under it believes in another activation pattern than the true one, and goes there.
    """

    generator: torch.Generator | None
    # In deviations of the unit's input.
    strength: float = 0.0
    _draws: dict[int, Tensor] = field(default_factory=dict)

    def shifted(self, values: Tensor, spread: "Spread") -> Tensor:
        if len(self._draws.get(id(spread), ())) < len(values):
            draws = torch.empty_like(values).normal_(generator=self.generator)
            self._draws[id(spread)] = draws.mul_(spread.channels)
        return values.add(self._draws[id(spread)][: len(values)], alpha=self.strength)


@dataclass
class Spread:
    """How large one call's input is: each channel's deviation, and the overall root mean square."""

    channels: Tensor
    overall: float
    bias: Bias | None = None

    @classmethod
    def of(cls, values: Tensor) -> "Spread":
        values = values.detach().float().nan_to_num(0, 0, 0)
        others = [dim for dim in range(values.ndim) if dim != 1]
        deviation = values.std(others, correction=0, keepdim=True)
        return cls(deviation.clamp(min=1e-12), max(float(values.square().mean().sqrt()), 1e-12))


class _WithSlope(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        values: Tensor,
        function: Callable[[Tensor], Tensor],
        slope: Callable[[Tensor], Tensor],
    ) -> Tensor:
        context.save_for_backward(values)
        context.slope = slope
        return function(values)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.slope(*context.saved_tensors).mul_(gradient), None, None


def _with_slope(
    values: Tensor, function: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]
) -> Tensor:
    result: Tensor = _WithSlope.apply(values, function, slope)
    return result


@contextmanager
def biased(spreads: Collection[Spread], generator: torch.Generator | None) -> Iterator[Bias]:
    bias = Bias(generator)
    for spread in spreads:
        spread.bias = bias
    try:
        yield bias
    finally:
        for spread in spreads:
            spread.bias = None


def _bell(values: Tensor, width: float) -> Tensor:
    """The derivative of tanh(values / width)."""
    return (values / width).cosh_().square_().mul_(width).reciprocal_()


def gate(values: Tensor, spread: Spread, softness: float) -> Tensor:
    """The derivative of a blurred ReLU."""
    if spread.bias and spread.bias.strength:
        values = spread.bias.shifted(values, spread)
    return (values / (softness * spread.channels).to(values.dtype)).sigmoid_()


def rectifier(values: Tensor, spread: Spread, softness: float, leak: float = 0.0) -> Tensor:
    function = (lambda each: functional.leaky_relu(each, leak)) if leak else torch.relu
    if not softness:
        return function(values)

    def slope(each: Tensor) -> Tensor:
        opened = gate(each, spread, softness)
        return opened.mul_(1 - leak).add_(leak) if leak else opened

    return _with_slope(values, function, slope)


def tanh(values: Tensor, spread: Spread, softness: float) -> Tensor:
    width = max(1.0, spread.overall * (0.15 + 3 * softness))
    if spread.overall <= SATURATED:
        return _with_slope(values, torch.tanh, lambda each: _bell(each, width))
    # Saturated outputs tie. A trace of the input still tells which image is nearer a boundary.
    trace = 1e-3 / spread.overall
    return _with_slope(
        values.float(), lambda each: each.tanh() + trace * each, lambda each: _bell(each, width)
    )


def sigmoid(values: Tensor, spread: Spread, softness: float) -> Tensor:
    return (tanh(values / 2, Spread(spread.channels, spread.overall / 2), softness) + 1) / 2


def sign(values: Tensor, spread: Spread, softness: float) -> Tensor:
    width = spread.overall * (0.15 + 3 * softness)
    return _with_slope(values, torch.sign, lambda each: _bell(each, width))


def tempered(
    values: Tensor, softmax: Callable[[Tensor], Tensor], spread: Spread, softness: float
) -> Tensor:
    """With the derivative of a softmax at a higher temperature."""
    warm = softmax(values / max(1.0, 3 * softness * spread.overall))
    return softmax(values.detach()) + (warm - warm.detach())


def straight_through(values: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    return _with_slope(values, function, torch.ones_like)
