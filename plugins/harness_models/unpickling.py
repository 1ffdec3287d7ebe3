"""Reads a checkpoint without running any code in it. Other objects become inert stand-ins."""

import pickle
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import safetensors.torch
import torch

# The names under which torch's file format asks for a tensor to be made from its storage.
TENSOR_BUILDERS = (
    "_rebuild_tensor",
    "_rebuild_tensor_v2",
    "_rebuild_tensor_v3",
    "_rebuild_qtensor",
)
PLAIN_FORMS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "builtins.set": set,
    "__builtin__.set": set,
    "torch.Size": tuple,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": lambda tensor, *_: tensor,
    "torch._tensor._rebuild_from_type_v2": lambda build, _, arguments, __: build(*arguments),
}


def read_checkpoint(path: Path) -> Any:
    with path.open("rb") as file:
        if file.read(9)[8:] == b"{":  # A length and a JSON header. Hub caches drop the suffix.
            return safetensors.torch.load_file(path)
        try:
            # This comes first because it refuses TorchScript, which the call below would run.
            return _load(file, weights_only=True)
        except (pickle.UnpicklingError, UnicodeDecodeError):
            inert = SimpleNamespace(__name__=__name__, Unpickler=_Unpickler, load=_unpickle)
            return _load(file, weights_only=False, pickle_module=inert, encoding="latin1")


def _load(file: IO[bytes], **how: Any) -> Any:
    file.seek(0)
    with warnings.catch_warnings(action="ignore"):  # Of pickle protocols that it cannot read.
        return torch.load(file, map_location="cpu", mmap=False, **how)


class StandIn:
    """Takes the place of any class, function or object, and only keeps what is put in it."""

    parts: dict[Any, Any]

    def __new__(cls, *arguments: Any, **keywords: Any) -> "StandIn":
        made = object.__new__(StandIn)  # `cls` is itself a stand-in when it plays a class.
        made.parts = dict(enumerate(arguments)) | keywords
        return made

    def __call__(self, *arguments: Any) -> "StandIn":
        return StandIn(*arguments)

    def __setstate__(self, state: Any) -> None:
        for each in state if isinstance(state, tuple) else [state]:
            if isinstance(each, dict):
                self.parts.update(each)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.parts[key] = value

    def extend(self, values: Iterable[Any]) -> None:
        self.parts.update(enumerate(values, len(self.parts)))

    def append(self, value: Any) -> None:
        self.extend([value])


# The unpickler written in Python, since the one in C takes nothing but a real class as a class.
class _Unpickler(pickle._Unpickler):
    """Imports nothing. It hands out only new or immutable objects, since a pickle can edit them."""

    def find_class(self, module: str, name: str) -> Any:
        known = PLAIN_FORMS.get(f"{module}.{name}")
        if module == "torch._utils" and name in TENSOR_BUILDERS:
            known = getattr(torch._utils, name)
        if known:
            return lambda *arguments: known(*arguments)
        if module == "torch" and isinstance(vars(torch).get(name), torch.dtype | torch.qscheme):
            return vars(torch)[name]
        if (module, name) == ("torch.storage", "UntypedStorage"):
            return SimpleNamespace(dtype=torch.uint8)
        return StandIn()

    def load(self) -> Any:
        from_torch = self.persistent_load

        def persistent_load(pid: Any) -> Any:
            # The old format records a module's source, which torch would compare with its class.
            return from_torch(pid) if pid[0] == "storage" else StandIn()

        self.persistent_load = persistent_load  # type: ignore[method-assign]
        return super().load()


def _unpickle(file: IO[bytes], **options: Any) -> Any:
    return _Unpickler(file, **options).load()
