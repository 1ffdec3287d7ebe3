"""Reconnects a value that leaves torch and comes back, by recognising its numbers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness_attacks.capture import arrays
from harness_attacks.capture.graph import CaptureError, Node, leading_to
from harness_attacks.capture.memory import Memory, address

aten = torch.ops.aten
# Code that visits an array element by element is not followed beyond this many results.
MOST_FOLLOWED = 400


class Outside:
    """`elsewhere` has what came into torch in passes over other images, which shows constants."""

    def __init__(
        self,
        memory: Memory,
        bookkeeping: Callable[[], AbstractContextManager[None]],
        elsewhere: Sequence[list[Tensor]],
    ) -> None:
        self._memory, self._bookkeeping, self._elsewhere = memory, bookkeeping, elsewhere
        self.exits: list[Node] = []
        self.entries: dict[int, Node] = {}
        # All that the model brought in, and with that all that following NumPy brought in.
        self.arrivals: list[Tensor] = []
        self.seen: list[Tensor] = []
        # Nodes, with the numbers that they have outside.
        self._known: list[tuple[Node, Tensor]] = []
        # Memory that an array shares, and so may change unseen.
        self._shared: set[int] = set()
        self._is_following = False

    def read(self, tensor: Tensor) -> Node | Tensor:
        if not self._memory.read(tensor) and address(tensor) in self._shared:
            self.enter(tensor)
        return self._memory.read(tensor) or tensor

    def leave(self, tensor: Tensor, is_shared: bool) -> bool:
        """Whether the tensor that is now outside depends on the images."""
        with self._bookkeeping():
            if not isinstance(node := self.read(tensor), Node):
                return False
            self.exits.append(node)
            self._known.append((node, node.value))
            if is_shared:
                self._memory.forget(tensor)
                self._shared.add(address(tensor))
            return True

    def follow(
        self, in_torch: Callable[[], list[Tensor]], in_numpy: Callable[[], list[Any]]
    ) -> None:
        twins, self._is_following = [], True
        with suppress(Exception):  # Its result will then come back unexplained.
            twins = in_torch()
        self._is_following = False
        for twin, array in zip(twins, in_numpy(), strict=False):
            with self._bookkeeping(), suppress(TypeError):
                numbers, node = (
                    torch.from_numpy(np.array(array, order="C")),
                    self._memory.read(twin),
                )
                if node and _are_close(node.value, numbers, 1e-4):
                    self._known.append((node, numbers))
        if len(self._known) >= MOST_FOLLOWED:
            arrays.follower.set(None)

    def enter(self, tensor: Tensor) -> None:
        """It is the latest known node that has its numbers, or a constant, or else an entry."""
        if not self.exits or not tensor.numel():
            return
        memory, value = self._memory, tensor.clone()
        self.seen.append(value)
        self.arrivals += [] if self._is_following else [value]
        memory.forget(tensor)
        if not (node := self._recognised(value)):
            alike = [any(_are_close(value, each, 0) for each in seen) for seen in self._elsewhere]
            if all(alike) and (alike or self._is_following):
                return
            if self._is_following:
                raise CaptureError("an array comes from a step that could not be followed")
            node = self.unexplained(value)
        if node.value.shape != value.shape:
            node = memory.derive(aten.reshape.default, node, list(value.shape))
        if (node.value.dtype, node.value.device) != (value.dtype, value.device):
            node = memory.derive(
                aten._to_copy.default, node, dtype=value.dtype, device=value.device
            )
        memory.bind(tensor, node)

    def unexplained(self, value: Tensor) -> Node:
        node = self._memory.add(None, *self.exits, value=value)
        self.entries[len(self.arrivals) - 1] = node
        return node

    def _recognised(self, value: Tensor) -> Node | None:
        """Whole numbers, such as the classes that several networks pick, may agree by chance."""
        alike = [node for node, numbers in self._known if _are_close(numbers, value, 1e-6)]
        if len(alike) > 1 and value.float().equal(value.float().round()):
            earlier = leading_to(self._memory.nodes, alike[-1:])
            return alike[-1] if set(alike) <= set(earlier) else None
        return alike[-1] if alike else None


def _are_close(one: Tensor, other: Tensor, tolerance: float) -> bool:
    if one.numel() != other.numel():
        return False
    one, other = (each.flatten().cpu().double() for each in (one, other))
    floor = tolerance * float(one.nan_to_num(0, 0, 0).abs().mean())
    return torch.allclose(one, other, tolerance, floor, equal_nan=True)
