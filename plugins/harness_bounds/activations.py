"""Each activation, with the lines that enclose it between a lower and an upper bound."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# For the rounding of tanh and sigmoid in the model, and of their lines here.
TANH_ROUNDING = 2**-17
SATURATED = 1e-4
TINY = 1e-30


class Line(NamedTuple):
    slope: Tensor
    offset: Tensor
    # Where it touches the function. With another slope, it turns about that point.
    pivot: Tensor | float = 0.0


class Identity:
    """Any slope from `flattest` to `steepest` gives a valid line, and `slope` is CROWN's choice."""

    def __init__(self, lower: Tensor, upper: Tensor) -> None:
        self.slope = self.flattest = self.steepest = torch.ones_like(lower)

    def line(self, above: Tensor, slope: Tensor) -> Line:
        """Above the function where `above` is 1, and below it where that is 0."""
        return Line(slope, torch.zeros_like(slope))

    def loss(self, coefficients: Tensor) -> Tensor:
        """About what the lines cost a lower bound with these coefficients on the output."""
        one = torch.ones_like(self.slope)
        height = self.line(one, self.slope).offset - self.line(0 * one, self.slope).offset
        return height * coefficients.abs()

    @staticmethod
    def apply(values: Tensor) -> Tensor:
        return values

    @staticmethod
    def is_zero(lower: Tensor, upper: Tensor) -> Tensor:
        return torch.zeros_like(lower, dtype=torch.bool)

    @staticmethod
    def is_identity(lower: Tensor, upper: Tensor) -> Tensor:
        return torch.ones_like(lower, dtype=torch.bool)

    @classmethod
    def is_unstable(cls, lower: Tensor, upper: Tensor) -> Tensor:
        """Where tighter bounds would give better lines."""
        return ~(cls.is_zero(lower, upper) | cls.is_identity(lower, upper))


class Relu(Identity):
    """The triangle: the chord above, and any line through the origin below."""

    def __init__(self, lower: Tensor, upper: Tensor) -> None:
        low, high = lower.clamp(max=0), upper.clamp(min=0)
        self.chord = high / (high - low).clamp_(min=TINY)
        self.intercept = -low * self.chord
        self.slope, self.steepest = self.chord.round(), high.sign()
        self.flattest = self.steepest * (1 + low.sign())

    def line(self, above: Tensor, slope: Tensor) -> Line:
        return Line(torch.lerp(slope, self.chord, above), above * self.intercept)

    def loss(self, coefficients: Tensor) -> Tensor:
        """A line below is exact on one side of the origin, and costs next to nothing."""
        return self.intercept * functional.leaky_relu(-coefficients, -1e-3)

    @staticmethod
    def apply(values: Tensor) -> Tensor:
        return values.relu()

    @staticmethod
    def is_zero(lower: Tensor, upper: Tensor) -> Tensor:
        return upper <= 0

    @staticmethod
    def is_identity(lower: Tensor, upper: Tensor) -> Tensor:
        return lower >= 0


class Tanh(Identity):
    """A line of any slope, moved until it touches: at a bound, or where the slopes are equal."""

    def __init__(self, lower: Tensor, upper: Tensor) -> None:
        self.lower, self.upper = lower, upper
        self.reach = torch.maximum(-lower, upper)
        self.flattest = self.reach.cosh() ** -2
        self.steepest = torch.maximum(lower, -upper).clamp(min=0).cosh() ** -2
        chord = (upper.tanh() - lower.tanh()) / (upper - lower).clamp(min=TINY)
        self.slope = chord.clamp(self.flattest, self.steepest)

    def line(self, above: Tensor, slope: Tensor) -> Line:
        side = 2 * above - 1
        tangent = (side * slope.clamp(0, 1).rsqrt().acosh()).clamp(self.lower, self.upper)
        pivot, lift = tangent, side * (tangent.tanh() - slope * tangent)
        for end in (self.lower, self.upper):
            at_end = side * (end.tanh() - slope * end)
            pivot, lift = end.where(at_end > lift, pivot), torch.maximum(lift, at_end)
        return Line(slope, side * (lift + TANH_ROUNDING * (1 + slope * self.reach)), pivot)

    @staticmethod
    def apply(values: Tensor) -> Tensor:
        return values.tanh()

    @staticmethod
    def is_identity(lower: Tensor, upper: Tensor) -> Tensor:
        return torch.zeros_like(lower, dtype=torch.bool)

    @classmethod
    def is_unstable(cls, lower: Tensor, upper: Tensor) -> Tensor:
        return upper.tanh() - lower.tanh() > SATURATED


def image_of(activation: type[Identity], lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """Bounds on what comes out. Every activation is monotonic."""
    rounding = TANH_ROUNDING * (activation is Tanh)
    return activation.apply(lower) - rounding, activation.apply(upper) + rounding
