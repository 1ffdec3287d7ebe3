"""Chooses the rule for each node."""

import re
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from harness_attacks.adaptive.derivatives import bounds, detours, integers, layers
from harness_attacks.adaptive.derivatives.rules import (
    Changes,
    Rules,
    calling,
    floats,
    straight_through,
    varies,
)
from harness_attacks.capture.graph import Graph, Node, substituted

# Arguments that must be integers or truth values again, when an operator gets them.
DISCRETE = ("condition", "index", "indices", "mask", "target")
# Of the operators with a quantised result, these compute new values and round them.
REQUANTISES = re.compile(r"^quantized\.|quantize_|avg|mean|sigmoid|tanh")
RULES = Rules(bounds.RULES | integers.RULES)


class Translation:
    """Gives each node of a graph its differentiable form, and notes what that `changes`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.changes = Changes(graph.following(filter(layers.is_weighted, graph.nodes)))

    def __call__(self, node: Node) -> Node:
        changes, rule = self.changes, RULES.get(node.name) if node.op.namespace == "aten" else None
        new = (
            layers.layer_of(node)
            or detours.around(changes, self._graph, node)
            or (rule(changes, node) if rule else None)
            or _on_floats(changes, node)
        )
        if node.value.is_quantized and REQUANTISES.search(str(node.op)):
            changes.note("straight-through", "quantisation")
            return replace(new, op=_Quantised(new, node, changes), part=None)
        return new


class _Quantised(nn.Module):
    """Rounds a result to its levels. Where zero is the lowest of them, that is a layer's ReLU."""

    def __init__(self, translated: Node, node: Node, changes: Changes) -> None:
        super().__init__()
        self.op, self.scale = translated.op, node.value.q_scale()
        levels, zero = torch.iinfo(node.value.dtype), node.value.q_zero_point()
        self.range = (levels.min - zero) * self.scale, (levels.max - zero) * self.scale
        is_layer = node in changes.hidden or layers.is_weighted(node)
        self.rounds = not (is_layer and changes.smooths)
        self.rectifies = layers.has_fused_relu(node) or (is_layer and zero == levels.min)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        values: Tensor = self.op(*args, **kwargs)
        values = torch.relu(values) if self.rectifies else values
        kept = values.detach().clamp(*self.range)
        if self.rounds:
            return straight_through(values, (kept / self.scale).round() * self.scale)
        return straight_through(values, kept)


@RULES.of("alias", "clone", "dequantize", "detach", "quantize_per_tensor", "contiguous")
@RULES.of("_reshape_alias", "_unsafe_view", "reshape", "squeeze", "unsqueeze", "view")
def _reshape(_: Changes, node: Node) -> Node | None:
    if node.op is torch.ops.aten.view.dtype:
        return None
    return calling(node, torch.reshape, node.args[0], node.value.shape)


@RULES.of("cat", "expand", "select", "slice", "split", "stack", "unbind")
def _all_of_it(changes: Changes, node: Node) -> Node | None:
    """On a batch of one image, many a part is the whole."""
    if node.inputs[0].value.numel() != node.value.numel():
        return None
    return calling(node, torch.reshape, node.inputs[0], node.value.shape)


def _on_floats(changes: Changes, node: Node) -> Node:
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
    carries = any(name not in DISCRETE and varies(each) for name, each in node.named.items())
    if node.inputs and not (carries and result is not None and result.is_floating_point()):
        changes.note("partly-blocked", node.name)
    return attempt


def _with_types(node: Node, exact: tuple[str, ...]) -> Node:
    """The operator with the `exact` arguments in their captured types, and all others as floats."""
    names = list(node.named)
    types = {
        name: substituted(each, Node, lambda source: source.value.dtype)
        for name, each in node.named.items()
        if name in exact and varies(each)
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
