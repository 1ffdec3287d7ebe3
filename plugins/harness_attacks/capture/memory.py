"""Which node each tensor holds. It goes by memory, so that it follows aliases and writes."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from harness_attacks.capture.graph import Node

aten = torch.ops.aten


@dataclass
class _Block:
    """One storage. `whole` is a tensor that covers it, and `content` what that holds."""

    whole: Tensor
    content: Node
    views: dict[tuple[Any, ...], Node] = field(default_factory=dict)


class Memory:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._blocks: dict[int, _Block] = {}
        # So that no other tensor can take an address.
        self._held: list[torch.UntypedStorage] = []
        self._lent: dict[int, list[Tensor]] = {}

    def lend(self, constant: Tensor) -> Tensor:
        """For a node to keep. It shares the constant's memory until that is written to."""
        alias = constant.detach()
        if constant.layout == torch.strided:
            self._lent.setdefault(address(constant), []).append(alias)
        return alias

    def recall(self, written: Tensor) -> None:
        for alias in self._lent.pop(address(written), ()):
            alias.data = alias.clone()

    def add(self, op: Any, *args: Any, value: Tensor, **fields: Any) -> Node:
        self.nodes.append(Node(op, args, value, **fields))
        return self.nodes[-1]

    def derive(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        values = (each.value if isinstance(each, Node) else each for each in args)
        return self.add(op, *args, value=op(*values, **kwargs), kwargs=kwargs)

    def read(self, tensor: Tensor) -> Node | None:
        """None for a constant."""
        if not (block := self._blocks.get(address(tensor))) or not tensor.numel():
            return None
        if (layout := _layout(tensor)) not in block.views:
            block.views[layout] = self._taken(self._flat(block), _places(tensor))
        return block.views[layout]

    def bind(self, tensor: Tensor, node: Node) -> None:
        """For a new tensor, or a new view of a known one."""
        self._held.append(tensor.untyped_storage())
        # Detached, since an operator such as `transpose_` would change its layout.
        block = self._blocks.setdefault(address(tensor), _Block(tensor.detach(), node))
        block.views[_layout(tensor)] = node

    def write(self, tensor: Tensor, node: Node) -> None:
        """For a tensor that was changed in place, and with it every other view of its memory."""
        block, whole, content = self._blocks.get(address(tensor)), tensor.detach(), node
        if tensor.numel() < _capacity(tensor):
            whole = tensor.as_strided((_capacity(tensor),), (1,), 0)
            # What was just written is no part of the constant.
            before = (
                self._flat(block) if block else whole.index_fill(0, _places(tensor).flatten(), 0)
            )
            content = self.derive(aten.index_put.default, before, [_places(tensor)], node)
        self._blocks[address(tensor)] = _Block(whole, content)
        self.bind(tensor, node)

    def holds(self, tensor: Tensor) -> bool:
        return address(tensor) in self._blocks

    def forget(self, tensor: Tensor) -> None:
        self._blocks.pop(address(tensor), None)

    def _flat(self, block: _Block) -> Node:
        """The content in the order of the memory."""
        flat = self.derive(aten.reshape.default, block.content, [block.whole.numel()])
        if block.whole.is_contiguous():
            return flat
        return self._taken(flat, _places(block.whole).flatten().argsort())

    def _taken(self, flat: Node, places: Tensor) -> Node:
        return self.derive(aten.index.Tensor, flat, [places])


def address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _capacity(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.dtype


def _places(tensor: Tensor) -> Tensor:
    places = torch.arange(_capacity(tensor), device=tensor.device)
    return places.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
