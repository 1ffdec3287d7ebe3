"""What a captured pass is: operators on the images, with all else folded into constants."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor


class CaptureError(Exception):
    """Why no graph can stand for the model."""


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """`op(*args, **kwargs)`, or its result number `part`. It never works in place.

    An argument is a node if it depends on the images or on chance, and else a constant. `value` is
    the result in the captured pass. A node without an `op` is the images, or an entry.
    """

    op: Any
    args: tuple[Any, ...]
    value: Tensor
    kwargs: dict[str, Any] = field(default_factory=dict)
    part: int | None = None

    @property
    def name(self) -> str:
        """Of a torch operator, without its namespace and overload. Of anything else, empty."""
        return str(getattr(getattr(self.op, "overloadpacket", None), "__name__", ""))

    @property
    def inputs(self) -> list["Node"]:
        return list(dict.fromkeys(found_in((self.args, self.kwargs), Node)))

    @property
    def named(self) -> dict[str, Any]:
        """Every argument of a torch operator, by its name."""
        return {
            each.name: self.args[place]
            if place < len(self.args)
            else self.kwargs.get(each.name, each.default_value)
            for place, each in enumerate(parameters_of(self.op))
        }


@dataclass(frozen=True)
class Graph:
    """One pass over the few images of `input`. `nodes` are in the order in which they ran."""

    input: Node
    nodes: list[Node]
    output: Node
    # Values that left torch, as arrays or lists.
    exits: list[Node]
    # Tensors that came back by steps that could not be followed, by their place among all that
    # came in. They have no `op`, and their `args` are the exits before them.
    entries: dict[int, Node]
    # Whether the operators ran out of Python's sight, as in TorchScript, or on pieces of the batch.
    is_opaque: bool
    # Whether it looked at a value, so that other images may take other operators.
    branches: bool

    def leading_to(self, ends: Iterable[Node]) -> list[Node]:
        return leading_to(self.nodes, ends)

    def following(self, starts: Iterable[Node]) -> set[Node]:
        """The nodes that depend on any of these."""
        sources, found = set(starts), set[Node]()
        for node in self.nodes:
            if any(each in sources or each in found for each in node.inputs):
                found.add(node)
        return found


def leading_to(nodes: list[Node], ends: Iterable[Node]) -> list[Node]:
    """The nodes that the `ends` depend on, themselves included."""
    needed = set(ends)
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.inputs)
    return [node for node in nodes if node in needed]


def parameters_of(op: Any) -> list[Any]:
    """Torch has no public name for an operator's signature."""
    return list(op._schema.arguments)


def found_in(values: Any, kind: Any) -> Iterator[Any]:
    if isinstance(values, kind):
        yield values
    elif isinstance(values, tuple | list | dict):
        for each in values.values() if isinstance(values, dict) else values:
            yield from found_in(each, kind)


def substituted(values: Any, kind: Any, new: Callable[[Any], Any]) -> Any:
    """`values` with `new(each)` for each of this kind, at any depth."""
    if isinstance(values, kind):
        return new(values)
    if isinstance(values, dict):
        return {name: substituted(each, kind, new) for name, each in values.items()}
    if isinstance(values, tuple | list):
        parts = [substituted(each, kind, new) for each in values]
        return tuple(parts) if isinstance(values, tuple) else parts
    return values
