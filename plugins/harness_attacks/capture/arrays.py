"""Follows a value through NumPy: each call on it is made in torch too, where it is recorded."""

import importlib
from collections.abc import Callable
from contextvars import ContextVar
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness_attacks.capture.graph import found_in, substituted

# While a pass is recorded, this makes a call in torch and then in NumPy.
Follower = Callable[[Callable[[], list[Tensor]], Callable[[], list[Any]]], None]
follower: ContextVar[Follower | None] = ContextVar("follower", default=None)
METHODS = (
    *("argmax", "argmin", "argsort", "astype", "clip", "cumsum", "dot", "flatten", "max", "mean"),
    *("min", "ravel", "repeat", "reshape", "round", "squeeze", "std", "sum", "swapaxes", "take"),
    *("transpose", "var", "__getitem__", "__setitem__"),
)


class Followed(np.ndarray):
    """An array like any other. NumPy computes every result, so the model behaves as it does."""

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _followed(getattr(ufunc, method), name, args, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
        return _followed(function, name, args, kwargs)

    @property
    def T(self) -> Any:
        return self.transpose()


def _method(name: str) -> Callable[..., Any]:
    plain = getattr(np.ndarray, name)
    return lambda *args, **kwargs: _followed(plain, f"ndarray.{name}", args, kwargs)


for _name in METHODS:
    setattr(Followed, _name, _method(_name))


def _followed(function: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    args, kwargs = substituted((args, kwargs), Followed, np.asarray)
    if not (follow := follower.get()):
        return function(*args, **kwargs)
    results = []

    def in_numpy() -> list[Any]:
        results.append(function(*args, **kwargs))
        return list(found_in(args[0] if results[0] is None else results, np.ndarray | np.generic))

    follow(lambda: _in_torch(name, args, kwargs), in_numpy)
    if hasattr(results[0], "_fields"):
        return results[0]
    return substituted(results[0], np.ndarray, _as_followed)


def _as_followed(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(Followed) if type(array) is np.ndarray else array


def _in_torch(name: str, args: Any, kwargs: dict[str, Any]) -> list[Tensor]:
    """By NumPy's interface on tensors, which torch keeps for its compiler under a private name."""
    interface = importlib.import_module("torch._numpy")

    kept = {key: each for key, each in kwargs.items() if key != "out"}
    args, kept = substituted(
        (args, kept),
        np.ndarray | np.generic,
        lambda each: interface.ndarray(torch.from_numpy(np.array(each, order="C"))),
    )
    function: Any = reduce(getattr, name.split("."), interface)
    result = function(*args, **kept)
    changed = args[0] if name.endswith("__setitem__") else result
    return [each.tensor for each in found_in(changed, interface.ndarray)]
