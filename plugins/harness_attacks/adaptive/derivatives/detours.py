"""Takes the gradient around steps that have no rule, if they give back nearly what they got.

The nearest entry of a codebook is such a step, and so are tricks on a float's bits.
"""

import torch
from torch import Tensor

from harness.search import gradient_if_any
from harness_attacks.adaptive.derivatives.rules import Changes, calling, straight_through
from harness_attacks.capture.graph import Graph, Node, substituted

MOST_STEPS, LEAST_CORRELATION = 32, 0.8
# Their whole numbers have no trend to follow, or are too large for a float.
WITHOUT_TREND = ("aten.argm", "aten.max.dim", "aten.min.dim", "aten.topk", "aten.view.dtype")


def around(changes: Changes, graph: Graph, end: Node) -> Node | None:
    """A translation for the float that comes out of such steps."""
    if not (end.value.is_floating_point() and end.inputs and _is_cut_off(end)):
        return None
    steps, sources = [end], set(end.inputs)
    for node in graph.nodes[graph.nodes.index(end) - 1 :: -1]:
        if sources == {node} and (slope := _slope(node.value, end.value)):
            changes.note("straight-through", "a step without a derivative")
            return calling(end, _Detour(node, steps[::-1], slope), node)
        if node in sources:
            if node.op is None or len(steps) > MOST_STEPS:
                return None
            steps.append(node)
            sources = sources - {node} | set(node.inputs)
    return None


class _Detour:
    def __init__(self, start: Node, steps: list[Node], slope: float) -> None:
        self.start, self.steps, self.slope = start, steps, slope

    def __deepcopy__(self, memo: object) -> "_Detour":
        return self

    def __call__(self, given: Tensor) -> Tensor:
        values = {self.start: given.detach().to(self.start.value.dtype).contiguous()}
        for node in self.steps:
            args, kwargs = substituted((node.args, node.kwargs), Node, values.__getitem__)
            result = node.op(*args, **kwargs)
            values[node] = result = result if node.part is None else result[node.part]
        return straight_through(self.slope * given.reshape(result.shape), result.float())


def _is_cut_off(node: Node) -> bool:
    if node.op.namespace not in ("aten", "quantized"):
        return not _has_derivative(node)
    return all(map(_has_no_trend, node.inputs))


def _has_no_trend(node: Node) -> bool:
    if node.value.is_floating_point() or node.op is None:
        return False
    return str(node.op).startswith(WITHOUT_TREND) or any(map(_has_no_trend, node.inputs))


def _has_derivative(node: Node) -> bool:
    first = node.inputs[0]

    def call(values: Tensor) -> Tensor:
        given = substituted(
            (node.args, node.kwargs), Node, lambda e: values if e is first else e.value
        )
        result = node.op(*given[0], **given[1])
        chosen: Tensor = result if node.part is None else result[node.part]
        return chosen

    try:
        return gradient_if_any(call, first.value) is not None
    except RuntimeError:
        return False


def _slope(before: Tensor, after: Tensor) -> float | None:
    if before.numel() != after.numel() or before.numel() < 2 or not before.is_floating_point():
        return None
    pair = torch.stack([before.flatten().float(), after.flatten().float()])
    is_alike = pair.corrcoef()[0, 1].abs() >= LEAST_CORRELATION
    return float(pair.cov()[0, 1] / pair[0].var()) if is_alike else None
