"""Rules for rounding, casts, bits and tables: each passes the trend of its stairs backward."""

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
)
from harness_attacks.capture.graph import Node, substituted

# A table's slope spans this share of it to each side, to see past its stairs.
TABLE_SPAN = 1 / 16
RULES = Rules()


@RULES.of("_to_copy", "copy")
def _cast(changes: Changes, node: Node) -> Node:
    source, shape, device = node.args[node.name == "copy"], node.value.shape, node.value.device
    if node.value.dtype == torch.bool and raw(source).dtype != torch.bool:
        changes.note("straight-through", "a cast to bool")
        return calling(node, lambda x: straight_through(x, (x != 0).float()).to(device), source)
    if raw(source).is_floating_point() and not node.value.is_floating_point():
        changes.note("straight-through", "a cast to integers")
        if smooth := _without_stairs(changes, node, source):
            return smooth
        return calling(node, lambda x: straight_through(x, x.trunc()).to(device), source)
    if example(source).shape != shape:
        return calling(node, lambda x: x.to(device).expand(shape), source)
    return calling(node, lambda x: x.to(device), source)


@RULES.of("ceil", "floor", "round", "trunc", "bitwise_and", "bitwise_or", "__and__", "__or__")
def _staircase(changes: Changes, node: Node) -> Node | None:
    if node.value.dtype == torch.bool:
        return calling(node, _and if "and" in node.name else _or, *node.args)
    if not isinstance(node.args[0], Node) or len(node.inputs) > 1:
        return None
    changes.note("straight-through", node.name)
    if node.value.is_floating_point() and (smooth := _without_stairs(changes, node, node.args[0])):
        return smooth
    dtype = torch.float32 if node.value.is_floating_point() else node.args[0].value.dtype

    def stairs(values: Tensor) -> Tensor:
        result = node.op(values.detach().to(dtype), *node.args[1:], **node.kwargs)
        return straight_through(values, result)

    return calling(node, stairs, node.args[0])


@RULES.of("div", "floor_divide", "bitwise_right_shift", "__rshift__")
def _quotient(changes: Changes, node: Node) -> Node | None:
    mode = node.kwargs.get("rounding_mode") if node.name == "div" else "floor"
    if not mode:
        return None
    changes.note("straight-through", node.name)

    def quotient(values: Tensor, by: Any) -> Tensor:
        by = 2**by if "shift" in node.name else by
        return straight_through(values / by, torch.div(values, by, rounding_mode=mode))

    return calling(node, quotient, *node.args)


@RULES.of("bitwise_left_shift", "__lshift__")
def _left_shift(_: Changes, node: Node) -> Node:
    return calling(node, lambda values, bits: values * 2**bits, *node.args)


@RULES.of("fmod", "frac", "remainder")
def _sawtooth(changes: Changes, node: Node) -> Node:
    """It has no trend, so that `x - x % step` keeps that of `x`."""
    changes.note("straight-through", node.name)
    return calling(node, lambda *args: node.op(*args).detach(), *node.args)


@RULES.of("bucketize", "searchsorted")
def _bins(changes: Changes, node: Node) -> Node | None:
    values, edges = node.args[:2] if node.name == "bucketize" else node.args[1::-1]
    if isinstance(edges, Node) or edges.ndim != 1:
        return None
    changes.note("straight-through", node.name)
    slope = len(edges) / float(edges[-1] - edges[0] or 1)
    right = bool(node.kwargs.get("right")) or node.kwargs.get("side") == "right"

    def bins(values: Tensor, edges: Tensor) -> Tensor:
        found = torch.bucketize(values.detach().contiguous(), edges, right=right)
        return straight_through(slope * values, found)

    return calling(node, bins, values, edges)


@RULES.of("embedding", "gather", "index", "index_select", "take")
def _lookup(changes: Changes, node: Node) -> Node | None:
    """A table that is read at a place which depends on the images."""
    table, *others = node.args
    places = node.inputs[0]
    if isinstance(table, Node) or len(node.inputs) > 1 or places.value.dtype == torch.bool:
        return None
    dim = node.named.get("dim", 0)
    if node.name == "index":
        dim = others[0].index(places) if len(others[0]) == 1 or table.ndim > 1 else 0
    table = floats(table).flatten() if node.name == "take" else floats(table)
    size, span = table.shape[dim], max(1, round(TABLE_SPAN * table.shape[dim]))
    middle = torch.arange(size, device=table.device)
    low, high = (middle - span).clamp(min=0), (middle + span).clamp(max=size - 1)
    rise = (table.index_select(dim, high) - table.index_select(dim, low)).movedim(dim, -1)
    slopes = (rise / (high - low).clamp(min=1)).movedim(-1, dim)
    trailing = table.ndim - 1 - dim % table.ndim if node.name != "gather" else 0
    trailing = 0 if node.name == "index" and len(others[0]) == table.ndim else trailing
    changes.note("straight-through", "a lookup table")

    def lookup(at: Tensor) -> Tensor:
        rest = substituted(others, Node, lambda _: at.detach().long())
        change = (at - at.detach()).reshape(*at.shape, *[1] * trailing)
        result: Tensor = node.op(table, *rest) + node.op(slopes, *rest) * change
        return result

    return calling(node, lookup, places)


@RULES.of("logical_and", "logical_or", "logical_not", "bitwise_not")
def _logic(_: Changes, node: Node) -> Node | None:
    if any(raw(each).dtype != torch.bool for each in node.args):
        return None
    function = {"and": _and, "or": _or, "not": lambda x: 1 - x}[node.name.rpartition("_")[2]]
    return calling(node, function, *node.args)  # type: ignore[arg-type]


def _without_stairs(changes: Changes, node: Node, source: Node) -> Node | None:
    if not (changes.smooths and node in changes.hidden):
        return None
    offset = 0 if node.name == "round" else float((example(node) - example(source)).mean())
    return calling(node, lambda values: values + offset if offset else values, source)


def _and(one: Tensor, other: Tensor) -> Tensor:
    return one * other


def _or(one: Tensor, other: Tensor) -> Tensor:
    return one + other - one * other
