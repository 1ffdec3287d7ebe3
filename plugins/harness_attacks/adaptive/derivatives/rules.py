"""What the rules share."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from harness_attacks.capture.graph import Node, found_in, substituted


@dataclass
class Changes:
    # The nodes behind a layer with weights. The others work on pixels.
    hidden: set[Node]
    # Whether rounding in those is left out.
    smooths: bool = False
    # The operators that were changed, by adaptation code.
    made: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def note(self, code: str, name: str) -> None:
        self.made[code].add(name.strip("_"))


# Gives a translation of the node, or None where it does not apply.
Rule = Callable[[Changes, Node], Node | None]


class Rules(dict[str, Rule]):
    """By the name of the operator."""

    def of(self, *names: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(names, rule))
            return rule

        return register


def floats(values: Tensor) -> Tensor:
    return values.dequantize() if values.is_quantized else values.float()


def straight_through(values: Tensor, result: Tensor) -> Tensor:
    """`result` with the gradient of `values`."""
    return result.detach() + (values - values.detach())


def calling(node: Node, function: Callable[..., Tensor], *args: Any) -> Node:
    """A translation of `node`. Its constants become floats as well."""
    return Node(function, substituted(args, Tensor, floats), node.value)


def raw(argument: Any) -> Tensor:
    """Its value in the captured pass."""
    return torch.as_tensor(argument.value if isinstance(argument, Node) else argument)


def example(argument: Any) -> Tensor:
    return floats(raw(argument))


def varies(argument: Any) -> bool:
    return any(found_in(argument, Node))
