"""What the user's process has changed in the libraries: global hooks and replaced functions."""

import functools
import sys
import types
from typing import Any

import torch
from torch import nn

from harness.storage.code_fingerprint import origin_of, origin_of_module

# Any model may run these, whether or not its own code names them.
TORCH_NAMESPACES = (
    *(torch, torch.Tensor, nn.functional, torch.autograd, torch.linalg, torch.fft, torch.special),
    *(torch.optim.Optimizer, torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD),
)


def torch_state() -> list[Any]:
    """What holds for every module of the process."""
    # One of torch's functions may have been put in the place of another.
    names = [getattr(each, "__name__", None) for each in vars(nn.functional).values()]
    patches = [patches_in(each) for each in TORCH_NAMESPACES]
    return [str(torch.get_default_dtype()), _global_hooks(), names, patches]


def is_torch_altered() -> bool:
    """Whether the user's own code runs inside torch here, as it would not in another process."""
    hooks = (hook for _, register in _global_hooks() for hook in register)
    return any(map(_is_users, hooks)) or any(patches_in(each) for each in TORCH_NAMESPACES)


def hooks_of(tensor: torch.Tensor) -> list[Any]:
    """torch has no public way to list them."""
    registers = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return [list((each or {}).values()) for each in registers]


def _global_hooks() -> list[Any]:
    """Those on all modules and all optimisers. torch has no public way to list them."""
    return [
        (name, list(register.values()))
        for owner in (nn.Module, torch.optim.Optimizer)
        for name, register in vars(sys.modules[owner.__module__]).items()
        if name.startswith("_global_") and isinstance(register, dict)
    ]


def patches_in(namespace: type | types.ModuleType) -> list[tuple[str, Any]]:
    """The user's own code among the members of an installed library's module or class."""
    module = namespace.__module__ if isinstance(namespace, type) else namespace.__name__
    if module.partition(".")[0] in sys.stdlib_module_names or origin_of_module(module) != "library":
        return []
    return [(name, each) for name, each in list(vars(namespace).items()) if _is_users(each)]


def _is_users(value: Any) -> bool:
    kind = type(value)  # `isinstance` would wake a library's lazy and deprecated members.
    if kind in (staticmethod, classmethod, types.MethodType):
        return _is_users(value.__func__) or _is_users(getattr(value, "__self__", None))
    if kind in (functools.partial, functools.partialmethod):
        given = value.func, *value.args, *value.keywords.values()
        return any(map(_is_users, given))
    if kind is property:
        return _is_users(value.fget)
    if kind is types.FunctionType:
        file = value.__code__.co_filename
        if file.startswith("<"):  # Typed at a prompt, or generated, as a dataclass's methods are.
            return bool(value.__globals__.get("__name__") == "__main__")
        return origin_of(file) == "local"
    owner = value if issubclass(kind, type) else kind
    module = str(vars(owner).get("__module__"))
    return callable(value) and module in sys.modules and origin_of_module(module) == "local"
