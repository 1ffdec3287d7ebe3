"""Bounds on every neuron, and the cheapest way to find them: interval arithmetic (IBP)."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from harness import Task
from harness_bounds.activations import image_of
from harness_bounds.network import LARGEST, Lowered

# How much wider than the threat's the region is, for the rounding of its edges.
PIXEL_ROUNDING, RADIUS_ROUNDING = 2**-22, 2**-16


@dataclass(frozen=True)
class Bounds:
    """On z, with a row for each neuron and a column for each image."""

    lower: Tensor
    upper: Tensor
    # How far rounding may move z from W·h + b.
    allowance: Tensor
    clean: Tensor
    # Of the L2 ball in which the pixels lie, if they do.
    radius: float | None

    @classmethod
    def around(cls, task: Task, lowered: Lowered) -> Self:
        """The pixels' box. Nothing is known yet about the other neurons."""
        clean, pixels = lowered.network.values(task.images), lowered.network.layers[0].span
        lower, upper = torch.full_like(clean, -torch.inf), torch.full_like(clean, torch.inf)
        lower[pixels] = (clean[pixels] - task.eps).clamp(min=0) - PIXEL_ROUNDING
        upper[pixels] = (clean[pixels] + task.eps).clamp(max=1) + PIXEL_ROUNDING
        radius = task.eps * (1 + RADIUS_ROUNDING) + PIXEL_ROUNDING
        is_ball = task.threat.name == "l2"
        return cls(lower, upper, torch.zeros_like(clean), clean, radius if is_ball else None)

    def take(self, axis: int, places: Tensor) -> Self:
        """Some neurons, along axis 0, or some images."""
        names = "lower", "upper", "allowance", "clean"
        return replace(self, **{e: getattr(self, e).index_select(axis, places) for e in names})

    def cannot_overflow(self, neurons: slice = slice(None)) -> Tensor:
        return (self.lower[neurons].amin(0) > -LARGEST) & (self.upper[neurons].amax(0) < LARGEST)


def sanitised(lower: Tensor) -> Tensor:
    """A lower bound that overflowed says nothing."""
    return lower.nan_to_num(-torch.inf, -torch.inf, -torch.inf)


def outputs_of(lowered: Lowered, bounds: Bounds, depth: int) -> tuple[Tensor, Tensor]:
    """Bounds on h in the layers before `depth`."""
    pairs = [
        image_of(each.activation, bounds.lower[each.span], bounds.upper[each.span])
        for each in lowered.network.layers[:depth]
    ]
    return torch.cat([low for low, _ in pairs]), torch.cat([high for _, high in pairs])


def propagate(lowered: Lowered, bounds: Bounds, depth: int) -> None:
    """Tightens one layer's bounds by those of the layers before it."""
    network, (low, high) = lowered.network, outputs_of(lowered, bounds, depth)
    layer, weights = network.layers[depth], network.forward[depth]
    allowance = lowered.rounding[depth](torch.maximum(-low, high))
    bounds.allowance[layer.span] = allowance.add_(lowered.least_rounding[layer.span, None])
    if layer.windows is None:
        middle = weights((high + low) / 2) + network.bias[layer.span, None]
        reach = weights((high - low) / 2, absolute=True) + allowance
        low, high = middle - reach, middle + reach
    else:
        low, high = low[layer.windows].amax(1), high[layer.windows].amax(1)
    bounds.lower[layer.span].clamp_(min=sanitised(low))
    bounds.upper[layer.span].clamp_(max=-sanitised(-high))
