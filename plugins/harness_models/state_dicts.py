"""Finds the sets of weights in a checkpoint, under any nesting and any prefix."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from harness_models.unpickling import StandIn

MODULE_PARTS = ("_parameters", "_buffers", "_modules")


@dataclass(frozen=True, eq=False)
class SavedWeights:
    """The entries of `state_dict`, which lies at `nest`, whose names start with `prefix`."""

    nest: str
    prefix: str
    state_dict: Mapping[Any, Any]
    entries: dict[str, Any]

    @property
    def key(self) -> str:
        """What `weights_key` calls it."""
        return (self.nest + self.prefix).removesuffix(".") or "."

    @property
    def versions(self) -> dict[str, Any]:
        """What torch noted of each layer, by the prefix of that layer's weights."""
        noted = getattr(self.state_dict, "_metadata", {})
        layers = {f"{layer}.".lstrip("."): each for layer, each in noted.items()}
        start = self.prefix
        return {k.removeprefix(start): each for k, each in layers.items() if k.startswith(start)}


def saved_weights(checkpoint: Any) -> Iterator[SavedWeights]:
    for nest, state_dict in _state_dicts(checkpoint):
        by_prefix: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, value in state_dict.items():
            if isinstance(name, str) and not isinstance(value, StandIn):
                for prefix in prefixes(name):
                    by_prefix[prefix][name.removeprefix(prefix)] = value
        for prefix, entries in by_prefix.items():
            yield SavedWeights(nest, prefix, state_dict, entries)


def tensor_lists(checkpoint: Any) -> Iterator[tuple[str, list[Tensor]]]:
    """Tensors that go by their place alone, with the key of their list."""
    for nest, contents in _state_dicts(checkpoint):
        if all(isinstance(k, int) and isinstance(each, Tensor) for k, each in contents.items()):
            yield nest.removesuffix("."), list(contents.values())


def prefixes(name: str) -> list[str]:
    """For `a.b.c`, the empty one, `a.` and `a.b.`"""
    return ["", *(name[: end + 1] for end, letter in enumerate(name) if letter == ".")]


def _state_dicts(checkpoint: Any) -> Iterator[tuple[str, Mapping[Any, Any]]]:
    """Everything that holds tensors, outermost first."""
    waiting, opened = deque([("", checkpoint)]), set()
    while waiting:
        nest, holder = waiting.popleft()
        contents = _contents(holder)
        if any(isinstance(value, Tensor) for value in contents.values()):
            yield nest, contents
        if id(holder) not in opened:
            opened.add(id(holder))
            waiting.extend(
                (f"{nest}{key}.", value)
                for key, value in contents.items()
                if isinstance(value, Mapping | list | tuple | StandIn)
            )


def _contents(holder: Any) -> Mapping[Any, Any]:
    if isinstance(holder, list | tuple):
        return dict(enumerate(holder))
    if not isinstance(holder, StandIn):
        return holder if isinstance(holder, Mapping) else {}
    if not _is_module(holder):
        return holder.parts
    attributes = {
        name: value
        for name, value in holder.parts.items()
        if name not in MODULE_PARTS and not isinstance(value, Tensor)
    }
    return attributes | dict(_module_weights(holder))


def _is_module(value: Any) -> bool:
    return isinstance(value, StandIn) and all(part in value.parts for part in MODULE_PARTS)


def _module_weights(module: StandIn, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """What `state_dict` would give, for a module that was pickled whole."""
    unsaved = module.parts.get("_non_persistent_buffers_set", ())
    for part in MODULE_PARTS:
        for name, value in _contents(module.parts[part]).items():
            if _is_module(value):
                yield from _module_weights(value, f"{prefix}{name}.")
            elif isinstance(value, Tensor) and name not in unsaved:
                yield f"{prefix}{name}", value
