"""One small rule for each captured operator whose own derivative would not guide a search.

Every value becomes a float, so that a gradient can pass through integers and truth values. A rule
keeps the operator's value. Whatever acts as a ReLU is written with one, so that it can be blurred.
"""

import operator
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness_attacks.adaptive import layers
from harness_attacks.adaptive.layers import floats
from harness_attacks.capture.graph import Graph, Node, substituted

# A bound that cuts off this share of a layer's values is an activation, and not a safeguard.
ACTIVE_SHARE = 0.02
# The width of a step's slope, as a share of its input's root mean square.
STEP_WIDTH = 0.3
# A table's slope spans this share of it to each side, to see past its stairs.
TABLE_SPAN = 1 / 16
# Arguments that must be integers or truth values again, when an operator gets them.
DISCRETE = ("condition", "index", "indices", "mask", "target")
# Of the operators with a quantised result, these compute new values and round them.
REQUANTISES = re.compile(r"^quantized\.|quantize_|avg|mean|sigmoid|tanh")

Rule = Callable[["Derivatives", Node], Node | None]
RULES: dict[str, Rule] = {}


class Derivatives:
    """Translates the nodes of a graph, and keeps the names of the operators that it changed."""

    def __init__(self, graph: Graph) -> None:
        self.hidden = graph.following(filter(layers.is_weighted, graph.nodes))
        # By the kind of change: `straight-through`, `bounds`, or `none` where no rule gave a slope.
        self.changed: dict[str, set[str]] = defaultdict(set)

    def __call__(self, node: Node) -> Node:
        rule = RULES.get(node.name) if node.op.namespace == "aten" else None
        new = layers.layer_of(node) or (rule and rule(self, node)) or self._on_floats(node)
        if node.value.is_quantized and REQUANTISES.search(str(node.op)):
            self.note("straight-through", "quantisation")
            return _then(new, self._quantiser(node))
        return new

    def note(self, kind: str, name: str) -> None:
        self.changed[kind].add(name.strip("_"))

    def bounded(self, node: Node, value: Tensor, low: Any, high: Any) -> Callable[[Tensor], Tensor]:
        """A clamp that has slope 1 at its bounds, since so many pixels lie on one."""
        shares = [
            0.0 if bound is None else float(beyond(value, bound).float().mean())
            for bound, beyond in ((low, torch.lt), (high, torch.gt))
        ]
        if node not in self.hidden and not any(shares):
            return lambda values: straight_through(values, values.detach().clamp(low, high))
        cuts_low, cuts_high = (node in self.hidden and each >= ACTIVE_SHARE for each in shares)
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

    def _quantiser(self, node: Node) -> Callable[[Tensor], Tensor]:
        """Where zero is the lowest level, the lower bound is the layer's ReLU."""
        scale, zero, levels = node.value.q_scale(), node.value.q_zero_point(), torch.iinfo(node.value.dtype)
        rectifies = zero == levels.min and (node in self.hidden or layers.is_weighted(node))
        activation = torch.relu if rectifies or node.name.endswith("relu") else _same

        def quantise(values: Tensor) -> Tensor:
            values = activation(values)
            steps = (values.detach() / scale).round_().clamp(levels.min - zero, levels.max - zero)
            return straight_through(values, steps * scale)

        return quantise

    def _on_floats(self, node: Node) -> Node:
        """The operator itself. One that takes only integers gets them, and passes no gradient."""
        attempt = _with_types(node, DISCRETE)
        if node.value.is_floating_point() and all(e.value.is_floating_point() for e in node.inputs):
            return attempt
        examples = substituted((attempt.args, attempt.kwargs), Node, lambda e: floats(e.value))
        try:
            result = attempt.op(*examples[0], **examples[1])
        except (RuntimeError, TypeError, NotImplementedError):
            attempt, result = _with_types(node, tuple(node.named)), None
        result = result if result is None or node.part is None else result[node.part]
        carries = any(name not in DISCRETE and _varies(each) for name, each in node.named.items())
        if node.inputs and not (carries and result is not None and result.is_floating_point()):
            self.note("none", node.name)
        return attempt


def straight_through(values: Tensor, result: Tensor) -> Tensor:
    """`result` with the gradient of `values`."""
    return result.detach() + (values - values.detach())


def calling(node: Node, function: Callable[..., Tensor], *args: Any) -> Node:
    """A translation of `node`. Its constants become floats as well."""
    return Node(function, substituted(args, Tensor, floats), node.value)


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


@rule("alias", "clone", "dequantize", "detach", "quantize_per_tensor", "contiguous")
@rule("_reshape_alias", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "view")
def _reshape(_: Derivatives, node: Node) -> Node:
    return calling(node, torch.reshape, node.args[0], node.value.shape)


@rule("cat", "expand", "select", "slice", "split", "stack", "unbind")
def _all_of_it(rules: Derivatives, node: Node) -> Node | None:
    """On a batch of one image, many a part is the whole."""
    if node.inputs[0].value.numel() != node.value.numel():
        return None
    return calling(node, torch.reshape, node.inputs[0], node.value.shape)


@rule("_to_copy", "copy")
def _cast(rules: Derivatives, node: Node) -> Node:
    source, shape, device = node.args[node.name == "copy"], node.value.shape, node.value.device
    if node.value.dtype == torch.bool and _example(source, raw=True).dtype != torch.bool:
        rules.note("straight-through", "a cast to bool")
        return calling(node, lambda x: straight_through(x, (x != 0).float()).to(device), source)
    if _example(source, raw=True).is_floating_point() and not node.value.is_floating_point():
        rules.note("straight-through", "a cast to integers")
        return calling(node, lambda x: straight_through(x, x.trunc()).to(device), source)
    if _example(source).shape != shape:
        return calling(node, lambda x: x.to(device).expand(shape), source)
    return calling(node, lambda x: x.to(device), source)


@rule("ceil", "floor", "round", "trunc", "bitwise_and", "bitwise_or", "__and__", "__or__")
def _staircase(rules: Derivatives, node: Node) -> Node | None:
    if node.value.dtype == torch.bool:
        return calling(node, _and if "and" in node.name else _or, *node.args)
    if not isinstance(node.args[0], Node) or len(node.inputs) > 1:
        return None
    rules.note("straight-through", node.name)
    dtype = torch.float32 if node.value.is_floating_point() else node.args[0].value.dtype

    def stairs(values: Tensor) -> Tensor:
        result = node.op(values.detach().to(dtype), *node.args[1:], **node.kwargs)
        return straight_through(values, result)

    return calling(node, stairs, node.args[0])


@rule("div", "floor_divide", "bitwise_right_shift", "__rshift__")
def _quotient(rules: Derivatives, node: Node) -> Node | None:
    mode = node.kwargs.get("rounding_mode") if node.name == "div" else "floor"
    if not mode:
        return None
    rules.note("straight-through", node.name)

    def quotient(values: Tensor, by: Any) -> Tensor:
        by = 2**by if "shift" in node.name else by
        return straight_through(values / by, torch.div(values, by, rounding_mode=mode))

    return calling(node, quotient, *node.args)


@rule("bitwise_left_shift", "__lshift__")
def _left_shift(_: Derivatives, node: Node) -> Node:
    return calling(node, lambda values, bits: values * 2**bits, *node.args)


@rule("fmod", "frac", "remainder")
def _sawtooth(rules: Derivatives, node: Node) -> Node:
    """It has no trend, so that `x - x % step` keeps that of `x`."""
    rules.note("straight-through", node.name)
    return calling(node, lambda *args: node.op(*args).detach(), *node.args)


@rule("bucketize", "searchsorted")
def _bins(rules: Derivatives, node: Node) -> Node | None:
    values, edges = node.args[:2] if node.name == "bucketize" else node.args[1::-1]
    if isinstance(edges, Node) or edges.ndim != 1:
        return None
    rules.note("straight-through", node.name)
    slope = len(edges) / float(edges[-1] - edges[0] or 1)
    right = bool(node.kwargs.get("right")) or node.kwargs.get("side") == "right"

    def bins(values: Tensor, edges: Tensor) -> Tensor:
        found = torch.bucketize(values.detach().contiguous(), edges, right=right)
        return straight_through(slope * values, found)

    return calling(node, bins, values, edges)


@rule("embedding", "gather", "index", "index_select", "take")
def _lookup(rules: Derivatives, node: Node) -> Node | None:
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
    rules.note("straight-through", "a lookup table")

    def lookup(at: Tensor) -> Tensor:
        rest = substituted(others, Node, lambda _: at.detach().long())
        change = (at - at.detach()).reshape(*at.shape, *[1] * trailing)
        result: Tensor = node.op(table, *rest) + node.op(slopes, *rest) * change
        return result

    return calling(node, lookup, places)


@rule("clamp", "clamp_max", "clamp_min", "hardtanh", "maximum", "minimum", "fmax", "fmin")
def _clamp(rules: Derivatives, node: Node) -> Node | None:
    values, *bounds = node.named.values()
    if not isinstance(values, Node) and len(bounds) == 1:
        values, bounds = bounds[0], [values]
    if len(bounds) == 1:
        is_upper = node.name in ("clamp_max", "minimum", "fmin")
        bounds = [None, *bounds] if is_upper else [*bounds, None]
    if _varies(bounds) or values.value.shape != node.value.shape:
        return None
    rules.note("bounds", node.name)
    low, high = substituted(bounds, Tensor, floats)
    return calling(node, rules.bounded(node, _example(values), low, high), values)


@rule("abs", "relu")
def _on_pixels(rules: Derivatives, node: Node) -> Node | None:
    """On values that are never negative it only takes the slope from those that are zero."""
    if node in rules.hidden or _example(node.args[0]).min() < 0:
        return None
    rules.note("bounds", node.name)
    return calling(node, lambda x: straight_through(x, node.op(x.detach())), node.args[0])


@rule("ge", "gt", "le", "lt")
def _step(rules: Derivatives, node: Node) -> Node:
    rules.note("straight-through", "a comparison")
    spread = _excess(node, *map(_example, node.args)).nan_to_num(0, 0, 0).square().mean().sqrt()
    width, compare = STEP_WIDTH * max(float(spread), 1e-12), getattr(operator, node.name)

    def step(left: Any, right: Any) -> Tensor:
        soft = torch.sigmoid(2 / width * _excess(node, left, right).nan_to_num(0))
        return straight_through(soft, compare(left, right))

    return calling(node, step, *node.args)


@rule("logical_and", "logical_or", "logical_not", "bitwise_not")
def _logic(_: Derivatives, node: Node) -> Node | None:
    if any(_example(each, raw=True).dtype != torch.bool for each in node.args):
        return None
    function = {"and": _and, "or": _or, "not": lambda x: 1 - x}[node.name.rpartition("_")[2]]
    return calling(node, function, *node.args)  # type: ignore[arg-type]


@rule("where")
def _where(rules: Derivatives, node: Node) -> Node | None:
    return _choice(rules, node, *node.args)


@rule("masked_fill")
def _masked_fill(rules: Derivatives, node: Node) -> Node | None:
    values, mask, fill = node.args
    return _choice(rules, node, mask, fill, values)


@rule("index_put")
def _assignment(rules: Derivatives, node: Node) -> Node | None:
    values, (mask, *others), fill, accumulates = node.named.values()
    if others or accumulates or _example(mask, raw=True).dtype != torch.bool:
        return None
    is_elementwise = _example(mask).shape == node.value.shape and _example(fill).numel() == 1
    return _choice(rules, node, mask, fill, values) if is_elementwise else None


@rule("mul")
def _masked(rules: Derivatives, node: Node) -> Node | None:
    for mask, values in (node.args, node.args[::-1]):
        if _comparison(mask):
            return _choice(rules, node, mask, values, 0.0)
    return None


@rule("threshold")
def _threshold(rules: Derivatives, node: Node) -> Node | None:
    values, bound, fill = node.args
    if bound != fill:
        return None
    rules.note("bounds", node.name)
    return calling(node, rules.bounded(node, _example(values), bound, None), values)


def _choice(rules: Derivatives, node: Node, mask: Any, chosen: Any, other: Any) -> Node | None:
    """Where the two sides meet at the threshold it is a bend, and else a jump."""
    if not isinstance(mask, Node):
        return None

    def jump(mask: Tensor, chosen: Any, other: Any) -> Tensor:
        size = torch.as_tensor(chosen - other).detach().nan_to_num(0, 0, 0)
        return torch.where(mask > 0.5, chosen, other) + size * (mask - mask.detach())

    if not (comparison := _comparison(mask)):
        return calling(node, jump, mask, chosen, other)
    excess = _excess(comparison, *map(_example, comparison.args))
    gap = _example(chosen) - _example(other) + 0 * excess
    slope = float((gap * excess).sum() / (excess + 0 * gap).square().sum())
    if not gap.allclose(slope * excess, 1e-3, 1e-5):
        return calling(node, jump, mask, chosen, other)
    rules.note("bounds", node.name)
    base, sign = (other, 1) if isinstance(other, Node) else (chosen, -1)
    is_idle = node not in rules.hidden and not (sign * excess > 0).any()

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


def _example(argument: Any, raw: bool = False) -> Tensor:
    value = torch.as_tensor(argument.value if isinstance(argument, Node) else argument)
    return value if raw else floats(value)


def _varies(argument: Any) -> bool:
    return any(isinstance(e, Node) for e in (argument if isinstance(argument, list) else [argument]))


def _is_zero(bound: Any) -> bool:
    return not isinstance(bound, Tensor) and bound == 0


def _same(values: Tensor) -> Tensor:
    return values


def _and(one: Tensor, other: Tensor) -> Tensor:
    return one * other


def _or(one: Tensor, other: Tensor) -> Tensor:
    return one + other - one * other


def _with_types(node: Node, exact: tuple[str, ...]) -> Node:
    """The operator with the `exact` arguments in their captured types, and all others as floats."""
    names = list(node.named)
    types = {
        name: substituted(each, Node, lambda source: source.value.dtype)
        for name, each in node.named.items()
        if name in exact and _varies(each)
    }

    def constant(name: str, each: Any) -> Any:
        if name == "dtype" and each is not None and not exact[len(DISCRETE) :] and node.inputs:
            return torch.float32
        return each if name in exact else substituted(each, Tensor, floats)

    def typed(values: Any, dtype: Any) -> Any:
        if isinstance(dtype, list):
            return [typed(*pair) for pair in zip(values, dtype, strict=True)]
        return values.detach().to(dtype) if isinstance(dtype, torch.dtype) else values

    def call(*args: Any, **kwargs: Any) -> Any:
        args = tuple(typed(each, types.get(name)) for name, each in zip(names, args, strict=False))
        return node.op(*args, **{key: typed(each, types.get(key)) for key, each in kwargs.items()})

    return replace(
        node,
        op=call if types else node.op,
        args=tuple(map(constant, names, node.args)),
        kwargs={name: constant(name, each) for name, each in node.kwargs.items()},
    )


class _Then(nn.Module):
    def __init__(self, first: Any, part: int | None, second: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.first, self.part, self.second = first, part, second

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        result = self.first(*args, **kwargs)
        return self.second(result if self.part is None else result[self.part])


def _then(node: Node, function: Callable[[Tensor], Tensor]) -> Node:
    return replace(node, op=_Then(node.op, node.part, function), part=None)
