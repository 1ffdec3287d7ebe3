"""Runs a graph on a batch of any size, as if on each piece of the captured size in turn.

Each value is held as the pieces' values, joined along the first dimension. Most operators can take
that as it is. Whether one can is found out by trying, the first time that there are two pieces.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from harness_attacks.capture.graph import Graph, Node, substituted
from harness_attacks.capture.recorder import filled, unwatched

# Two ways agree within this share of the spread, since a few values may be rounded the other way.
SAME = 0.01
# Sees, and may replace, the value of a node for the whole batch.
Watcher = Callable[[Node, Tensor], Tensor]


class Replay(nn.Module):
    """Gives the values of `ends`, with each node computed as `translated(node)` says.

    A translation may read other, earlier nodes than the node did. If its `op` is a module, that is
    a part of this one, which the fast path can speed up.
    """

    def __init__(
        self, graph: Graph, ends: Sequence[Node], translated: Callable[[Node], Node]
    ) -> None:
        super().__init__()
        needed, plan = {*ends, graph.input}, []
        for node in reversed(graph.nodes[1:]):
            if node in needed:
                new = translated(node)
                plan.append((node, new.inputs, set(new.inputs) - needed, _Step(new)))
                needed.update(new.inputs)
        self.piece = len(graph.input.value)
        self.steps = nn.ModuleList(step for *_, step in reversed(plan))
        wiring = [each[:3] for each in reversed(plan)]
        # In a function, so that a copy of this module shares the graph.
        self._wiring: Callable[[], Any] = lambda: (graph.input, wiring, ends)

    def forward(self, images: Tensor, watcher: Watcher | None = None) -> list[Tensor]:
        start, wiring, ends = self._wiring()
        values = {start: filled(images, self.piece)}
        pieces = len(values[start]) // self.piece
        for step, (node, inputs, last_uses) in zip(self.steps, wiring, strict=True):
            value = step(pieces, *(values[each] for each in inputs))
            values[node] = watcher(node, value) if watcher else value
            for each in last_uses:
                del values[each]
        return [values[each] for each in ends]


class _Step(nn.Module):
    def __init__(self, node: Node) -> None:
        super().__init__()
        inputs, self.op, self.part = node.inputs, node.op, node.part
        self.shapes, self.shape = [each.value.shape for each in inputs], node.value.shape
        self.way = ""

        def arguments(values: Sequence[Tensor]) -> Any:
            given = dict(zip(inputs, values, strict=True))
            return substituted((node.args, node.kwargs), Node, given.__getitem__)

        self.arguments = arguments

    def forward(self, pieces: int, *values: Tensor) -> Tensor:
        if pieces == 1:
            alone = (each.reshape(shape) for each, shape in zip(values, self.shapes, strict=True))
            return self._call(*alone).reshape(self._joined_shape(1))
        if not self.way:
            with unwatched(), torch.no_grad():
                self.way = self._fastest_way(pieces, values)
        result: Tensor = getattr(self, self.way)(pieces, values)
        return result

    def _call(self, *values: Tensor) -> Tensor:
        args, kwargs = self.arguments(values)
        result = self.op(*args, **kwargs)
        chosen: Tensor = result if self.part is None else result[self.part]
        return chosen if chosen.dtype in (torch.float32, torch.bfloat16) else chosen.float()

    def _joined_shape(self, pieces: int) -> tuple[int, ...]:
        return (pieces * self.shape[0], *self.shape[1:]) if self.shape else (pieces,)

    def _stacked(self, pieces: int, values: Sequence[Tensor]) -> list[Tensor]:
        return [each.reshape(pieces, *s) for each, s in zip(values, self.shapes, strict=True)]

    def _joined(self, pieces: int, values: Sequence[Tensor]) -> Tensor:
        return self._call(*values)

    def _reshaped(self, pieces: int, values: Sequence[Tensor]) -> Tensor:
        return values[0].reshape(self._joined_shape(pieces))

    def _mapped(self, pieces: int, values: Sequence[Tensor]) -> Tensor:
        with unwatched():
            result: Tensor = torch.vmap(self._call)(*self._stacked(pieces, values))
        return result.reshape(self._joined_shape(pieces))

    def _looped(self, pieces: int, values: Sequence[Tensor]) -> Tensor:
        parts = [each.unbind() for each in self._stacked(pieces, values)]
        with unwatched():
            results = [self._call(*(each[piece] for each in parts)) for piece in range(pieces)]
        return torch.stack(results).reshape(self._joined_shape(pieces))

    def _fastest_way(self, pieces: int, values: Sequence[Tensor]) -> str:
        if self.op is torch.reshape:
            return "_reshaped"
        tried = min(pieces, 4)
        values = [
            each[:tried].flatten(0, min(each.ndim - 1, 1)) for each in self._stacked(pieces, values)
        ]
        expected = self._looped(tried, values).float().nan_to_num(0, 0, 0)
        tolerance = SAME * (expected - expected.mean()).norm()
        for way in ("_joined", "_mapped"):
            with suppress(RuntimeError, ValueError, IndexError), _only_batched_kernels():
                found = getattr(self, way)(tried, values).float().nan_to_num(0, 0, 0)
                if found.shape == expected.shape and (found - expected).norm() <= tolerance:
                    return way
        return "_looped"


@contextmanager
def _only_batched_kernels() -> Iterator[None]:
    """Where it has none, `vmap` would loop too, and print a warning each time. A private switch."""
    switch: Any = torch._C._functorch
    was_enabled = switch._is_vmap_fallback_enabled()
    switch._set_vmap_fallback_enabled(False)
    try:
        yield
    finally:
        switch._set_vmap_fallback_enabled(was_enabled)
