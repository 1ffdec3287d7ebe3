"""Rules for clamps, comparisons and choices."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness_attacks.adaptive.derivatives.rules import (
    Changes,
    Rules,
    calling,
    example,
    floats,
    raw,
    straight_through,
    varies,
)
from harness_attacks.capture.graph import Node, substituted

# A bound that cuts off this share of a layer's values is an activation, and not a safeguard.
ACTIVE_SHARE = 0.02
# The width of a step's slope, as a share of its input's root mean square.
STEP_WIDTH = 0.3
RULES = Rules()


@RULES.of("clamp", "clamp_max", "clamp_min", "hardtanh", "maximum", "minimum", "fmax", "fmin")
def _clamp(changes: Changes, node: Node) -> Node | None:
    values, *bounds = node.named.values()
    if not isinstance(values, Node) and len(bounds) == 1:
        values, bounds = bounds[0], [values]
    if len(bounds) == 1:
        is_upper = node.name in ("clamp_max", "minimum", "fmin")
        bounds = [None, *bounds] if is_upper else [*bounds, None]
    if varies(bounds) or values.value.shape != node.value.shape:
        return None
    low, high = substituted(bounds, Tensor, floats)
    return calling(node, _bounded(changes, node, example(values), low, high), values)


@RULES.of("abs", "relu")
def _on_pixels(changes: Changes, node: Node) -> Node | None:
    """On values that are never negative it only takes the slope from those that are zero."""
    if node in changes.hidden or example(node.args[0]).min() < 0:
        return None
    changes.note("bounds", node.name)
    return calling(node, lambda x: straight_through(x, node.op(x.detach())), node.args[0])


@RULES.of("ge", "gt", "le", "lt")
def _step(changes: Changes, node: Node) -> Node:
    changes.note("straight-through", "a comparison")
    spread = _excess(node, *map(example, node.args)).nan_to_num(0, 0, 0).square().mean().sqrt()
    width, compare = STEP_WIDTH * max(float(spread), 1e-12), getattr(operator, node.name)

    def step(left: Any, right: Any) -> Tensor:
        soft = torch.sigmoid(2 / width * _excess(node, left, right).nan_to_num(0))
        return straight_through(soft, compare(left, right))

    return calling(node, step, *node.args)


@RULES.of("where")
def _where(changes: Changes, node: Node) -> Node | None:
    return _choice(changes, node, *node.args)


@RULES.of("masked_fill")
def _masked_fill(changes: Changes, node: Node) -> Node | None:
    values, mask, fill = node.args
    return _choice(changes, node, mask, fill, values)


@RULES.of("index_put")
def _assignment(changes: Changes, node: Node) -> Node | None:
    values, (mask, *others), fill, accumulates = node.named.values()
    if others or accumulates or raw(mask).dtype != torch.bool:
        return None
    is_elementwise = example(mask).shape == node.value.shape and example(fill).numel() == 1
    return _choice(changes, node, mask, fill, values) if is_elementwise else None


@RULES.of("mul")
def _masked(changes: Changes, node: Node) -> Node | None:
    for mask, values in (node.args, node.args[::-1]):
        if _comparison(mask):
            return _choice(changes, node, mask, values, 0.0)
    return None


@RULES.of("threshold")
def _threshold(changes: Changes, node: Node) -> Node | None:
    values, bound, fill = node.args
    if bound != fill:
        return None
    return calling(node, _bounded(changes, node, example(values), bound, None), values)


def _choice(changes: Changes, node: Node, mask: Any, chosen: Any, other: Any) -> Node | None:
    """Where the two sides meet at the threshold it is a bend, and else a jump."""
    if not isinstance(mask, Node):
        return None

    def jump(mask: Tensor, chosen: Any, other: Any) -> Tensor:
        size = torch.as_tensor(chosen - other).detach().nan_to_num(0, 0, 0)
        return torch.where(mask > 0.5, chosen, other) + size * (mask - mask.detach())

    if not (comparison := _comparison(mask)):
        return calling(node, jump, mask, chosen, other)
    excess = _excess(comparison, *map(example, comparison.args))
    gap = example(chosen) - example(other) + 0 * excess
    slope = float((gap * excess).sum() / (excess + 0 * gap).square().sum())
    if not gap.allclose(slope * excess, 1e-3, 1e-5):
        return calling(node, jump, mask, chosen, other)
    changes.note("bounds", node.name)
    base, sign = (other, 1) if isinstance(other, Node) else (chosen, -1)
    is_idle = node not in changes.hidden and not (sign * excess > 0).any()

    def bend(left: Any, right: Any, base: Any) -> Tensor:
        beyond = sign * _excess(comparison, left, right)
        result: Tensor = base + slope * torch.relu(beyond.detach() if is_idle else beyond)
        return result

    return calling(node, bend, *comparison.args, base)


def _comparison(mask: Any) -> Node | None:
    while isinstance(mask, Node) and mask.name == "_to_copy":
        mask = mask.args[0]
    return mask if isinstance(mask, Node) and RULES.get(mask.name) is _step else None


def _excess(comparison: Node, left: Any, right: Any) -> Tensor:
    """Positive where the comparison holds."""
    excess: Tensor = left - right if comparison.name.startswith("g") else right - left
    return excess


def _bounded(
    changes: Changes, node: Node, value: Tensor, low: Any, high: Any
) -> Callable[[Tensor], Tensor]:
    """A clamp that has slope 1 at its bounds, since so many pixels lie on one."""
    shares = [
        0.0 if bound is None else float(beyond(value, bound).float().mean())
        for bound, beyond in ((low, torch.lt), (high, torch.gt))
    ]
    if node not in changes.hidden and not any(shares):
        changes.note("bounds", node.name)
        return lambda values: straight_through(values, values.detach().clamp(low, high))
    cuts_low, cuts_high = (node in changes.hidden and each >= ACTIVE_SHARE for each in shares)
    if cuts_low or cuts_high:
        changes.note("bounds", node.name)
    rest = None if cuts_low else low, None if cuts_high else high

    def clamp(values: Tensor) -> Tensor:
        if any(each is not None for each in rest):
            kept = values.detach().clamp(*rest)
            values = values.where(kept == values, kept)
        excess = torch.relu(values - high) if cuts_high else None
        if cuts_low:
            values = torch.relu(values) if _is_zero(low) else torch.relu(values - low) + low
        return values if excess is None else values - excess

    return clamp


def _is_zero(bound: Any) -> bool:
    return not isinstance(bound, Tensor) and bound == 0
