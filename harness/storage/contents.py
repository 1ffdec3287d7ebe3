"""The key of a live object: all that it holds and all the code that it can run, as loaded.

The user's code counts by its bytecode and the values that it names, a library's by its installed
files, and any other object by the state that pickle would save.
"""

import contextvars
import copyreg
import dis
import functools
import gc
import hashlib
import importlib.util
import io
import logging
import os
import random
import sys
import threading
import types
import uuid
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pydantic
import torch
from torch import Tensor, nn

from harness.storage.code_fingerprint import (
    built_in_digest,
    code_behind,
    files_imported,
    library_digest,
    origin_of,
    origin_of_module,
)
from harness.storage.fingerprint import digest, named_files
from harness.storage.mentions import Mentions
from harness.storage.patches import hooks_of, patches_in, torch_state

MOST_OBJECTS = 2_000_000
ATOMS = (type(None), bool, int, float, complex, str, type(...), range)
# They hold nothing that decides a result. What code reads of the environment is noted as it runs.
INERT = (
    *(logging.Logger, logging.Handler, type(threading.Lock()), type(threading.RLock())),
    *(type(os.environ), torch.utils.hooks.RemovableHandle),
)
# Every unit seeds these.
GLOBAL_GENERATORS = (random.random.__self__, np.random.rand.__self__, torch.default_generator)  # type: ignore[attr-defined]
# The methods and fields of a class that is written in C.
DESCRIPTORS = (
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.MethodDescriptorType),
    *(types.ClassMethodDescriptorType, types.WrapperDescriptorType),
)
EMPTY_MODULE = frozenset(vars(nn.Module()))
HEAP_TYPE = 1 << 9
Memoized = type(functools.cache(len))


@dataclass(frozen=True)
class Contents:
    """With something `unseen`, the digest is one that no later run will have.

    `files` are the local files that the code imports only when it runs. `modules` are the torch
    modules that it reaches, in closures and globals too.
    """

    digest: str
    unseen: str | None = None
    files: frozenset[Path] = frozenset()
    modules: tuple[nn.Module, ...] = ()


def contents_of(*values: object, known: Mapping[int, object] | None = None) -> Contents:
    """`known` gives, by `id`, what stands in for objects that are keyed already."""
    walk = _Walk(known or {})
    found = walk.digest(values)
    outside, unseen = walk.mentions.outside(walk.modules)
    unseen = walk.unseen or unseen
    key = uuid.uuid4().hex if unseen else digest(found, outside)
    return Contents(key, unseen, frozenset(walk.files), tuple(walk.modules))


class _Walk:
    def __init__(self, known: Mapping[int, object]) -> None:
        self.unseen: str | None = None
        self.files: set[Path] = set()
        self.modules: list[nn.Module] = []
        self.mentions = Mentions()
        self._known = known
        self._storages: dict[int, int] = {}
        # Each object is held, so that no other can take its id.
        self._visited: dict[int, tuple[int, object]] = {}

    def digest(self, root: object) -> str:
        found, pending = hashlib.sha256(), [root]
        for _ in range(MOST_OBJECTS):
            if not pending:
                return found.hexdigest()
            value = pending.pop()
            kind = type(value)
            if issubclass(kind, (str, PurePath)):
                self.mentions.add_text(str(value))
            if kind in ATOMS:
                found.update(f"{value!r};".encode(errors="backslashreplace"))
            elif kind in (bytes, bytearray, memoryview):
                found.update(hashlib.sha256(value).digest())  # type: ignore[arg-type]
            elif id(value) in self._visited:
                found.update(f"@{self._visited[id(value)][0]};".encode())
            else:
                if kind is not tuple:
                    self._visited[id(value)] = len(self._visited), value
                parts = self._readable_parts(value)
                found.update(f"{kind.__name__}({len(parts)};".encode())
                pending += parts
        self.unseen = f"it reaches more than {MOST_OBJECTS:,} objects"
        return ""

    def _readable_parts(self, value: Any) -> list[Any]:
        try:
            return list(self._parts(value))
        except Exception:
            kind = f"{type(value).__module__}.{type(value).__qualname__}"
            self.unseen = self.unseen or f"it holds a {kind}, whose content cannot be read"
            return []

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._known:
            return [self._known[id(value)]]
        if kind in (tuple, list):
            return value
        if kind in (dict, types.MappingProxyType):
            return value.items()
        if kind in (set, frozenset):
            return sorted(map(self.digest, value))
        if isinstance(value, Contents):
            self.unseen, self.files = self.unseen or value.unseen, self.files | value.files
            return [value.digest]
        if isinstance(value, Tensor):
            return *_tensor(value), self._sharing(value)
        if isinstance(value, np.ndarray):
            return _array(value)
        if isinstance(value, nn.Module):
            self.modules.append(value)
            return nn.Module, _hooks(value), *_network(value)
        if isinstance(value, type):
            return _class(value)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.ModuleType):
            return _namespace(value)
        return _instance(value)

    def _sharing(self, tensor: Tensor) -> Any:
        """Weights that are views of one another stay tied in training."""
        if type(tensor) not in (Tensor, nn.Parameter) or tensor.layout != torch.strided:
            return None
        if (address := tensor.untyped_storage().data_ptr()) in self._storages:
            return self._storages[address], tensor.storage_offset(), tensor.stride()
        self._storages[address] = len(self._storages)
        return None

    def _function(self, function: types.FunctionType) -> Iterator[Any]:
        code, scope = function.__code__, function.__globals__
        yield function.__qualname__, function.__defaults__, function.__kwdefaults__
        yield [_cell(each) for each in function.__closure__ or ()]
        origin = origin_of(code.co_filename)
        if origin != "local":
            yield _release(scope.get("__name__", "")), _release(function.__module__)
            yield code.co_code, code.co_names  # It tells apart the lambdas of one file.
            return
        yield vars(function)
        for block in _blocks(code):
            self.mentions.add_code(function, block)
            constants = [each for each in block.co_consts if not isinstance(each, types.CodeType)]
            yield block.co_code, block.co_exceptiontable, block.co_names, block.co_varnames
            yield block.co_argcount, block.co_kwonlyargcount, constants
            for name, reference in _references(block):
                if reference:
                    yield self._imported(scope, name, *reference)
                elif name in scope:
                    yield name, scope[name]
        if {"globals", "eval", "exec"} & set(code.co_names):
            yield _public(scope)

    def _imported(
        self, scope: dict[str, Any], name: str, level: int, members: tuple[str, ...]
    ) -> list[Any]:
        """An import inside a function: the module if it is loaded, and the files in any case."""
        importer = Path(scope.get("__file__") or "prompt").absolute()
        names = [name, *(f"{name}.{each}".lstrip(".") for each in members)]
        files = [file for each in names if each for file in files_imported(importer, level, each)]
        if not files:
            return [library_digest(name.partition(".")[0])]
        sources, libraries = code_behind(files)
        self.files |= sources.keys()
        package = scope.get("__package__")
        loaded = [
            sys.modules.get(importlib.util.resolve_name("." * level + n, package)) for n in names
        ]
        local = [each for each in loaded if each and origin_of_module(each.__name__) == "local"]
        return [sorted(sources.values()), sorted(libraries), local]


def _blocks(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _blocks(constant)


def _references(code: types.CodeType) -> Iterator[tuple[str, tuple[int, tuple[str, ...]] | None]]:
    """The globals that `code` reads, and its imports, each with its level and its members."""
    steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    for place, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield step.argval, None
        elif step.opname == "IMPORT_NAME":
            yield step.argval, (steps[place - 2].argval, steps[place - 1].argval or ())


def _cell(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Nothing was assigned to it.
        return None


def _release(module: str | None) -> tuple[Any, ...]:
    """What stands for a module whose code is not walked."""
    if origin_of_module(module) == "built-in":
        return module, built_in_digest(sys.modules[str(module)].__file__)
    return module, library_digest(str(module).partition(".")[0])


def _public(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Without the dunder names that only describe it."""
    code = (types.FunctionType, staticmethod, classmethod)
    return {
        name: value
        for name, value in namespace.items()
        if not name.startswith(("__", "_abc_")) or isinstance(value, code)
    }


def _namespace(module: types.ModuleType) -> Any:
    if origin_of_module(module.__name__) != "local":
        return _release(module.__name__), patches_in(module)
    file = vars(module).get("__file__") or ".py"
    return [_public(vars(module))] if file.endswith(".py") else [digest(Path(file))]


def _is_exported(value: Any) -> bool:
    """Whether a module that is not the user's has it under its own name."""
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if (
        not (isinstance(module, str) and isinstance(name, str))
        or origin_of_module(module) == "local"
    ):
        return False
    return getattr(sys.modules.get(module), "__dict__", {}).get(name) is value


def _class(kind: type) -> Any:
    if kind is nn.Module:
        return _release("torch"), patches_in(kind), torch_state()
    if _is_exported(kind) or not kind.__flags__ & HEAP_TYPE:
        patches = [patches_in(each) for each in kind.__mro__]
        home = sys.modules.get(kind.__module__) if _is_exported(kind) else None
        return kind.__qualname__, _release(kind.__module__), patches, home
    return kind.__qualname__, kind.__bases__, _public(vars(kind))


def _tensor(tensor: Tensor) -> Any:
    # Compiling leaves marks on the weights.
    own = {name: each for name, each in vars(tensor).items() if not name.startswith("_dynamo")}
    traits = type(tensor), str(tensor.layout), tensor.requires_grad, hooks_of(tensor), own
    if nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return traits
    values = tensor.detach().dequantize() if tensor.is_quantized else tensor.detach().to_dense()
    flat = values.cpu().resolve_conj().flatten().contiguous().view(torch.uint8)
    return *traits, str(tensor.dtype), tuple(tensor.shape), flat.numpy().data


def _array(array: np.ndarray) -> Any:
    if array.dtype.names:  # The padding between its fields is arbitrary.
        return [array[name] for name in array.dtype.names]
    return (
        str(array.dtype),
        array.shape,
        array.tolist() if array.dtype.hasobject else array.tobytes(),
    )


def _network(module: nn.Module) -> Any:
    kind, state = type(module), vars(module)
    if isinstance(module, torch.jit.ScriptModule):
        torch.jit.save(module, file := io.BytesIO())
        return [file.getvalue()]
    if _reduces_itself(kind):
        return _pickled(module)
    if [name for name, _ in module.named_children()] == ["_orig_mod"]:  # It is compiled.
        return list(module.children())
    if isinstance(module, torch.fx.GraphModule):  # Its code says all that its graph does.
        tensors = [each for each in state.values() if isinstance(each, Tensor)]
        weights = [*module.named_parameters(), *module.named_buffers()]
        return kind.forward, tensors, weights, list(module.named_children()), module.training
    # The mode counts, since `train` and `eval` miss a part that is unregistered or overrides them.
    return kind, [(name, value) for name, value in state.items() if not _holds_hooks(name, value)]


def _hooks(module: nn.Module) -> Any:
    """Without their keys, which come from a counter of the whole process."""
    state = vars(module).items()
    return [(name, list(value.values())) for name, value in state if _holds_hooks(name, value)]


def _holds_hooks(name: str, value: Any) -> bool:
    return "hooks" in name and name in EMPTY_MODULE and isinstance(value, dict)


def _reduces_itself(kind: Any) -> bool:
    """Whether it is one of ours that says what it is made from."""
    is_ours = kind.__module__.startswith("harness") and origin_of_module(kind.__module__) != "local"
    return is_ours and kind.__reduce__ is not object.__reduce__


def _instance(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, INERT) or any(value is each for each in GLOBAL_GENERATORS):
        return []
    if origin_of_module(kind.__module__) == "core" and hasattr(value, "key_parts"):
        return value.key_parts()
    if _is_exported(value):
        return value.__name__, _release(value.__module__)
    if isinstance(value, DESCRIPTORS):
        return value.__objclass__.__qualname__, value.__objclass__.__module__, value.__name__
    match value:
        case pydantic.BaseModel():
            return kind, dict(value), digest(named_files(dict(value)))
        case types.MethodType() | staticmethod() | classmethod():
            return value.__func__, getattr(value, "__self__", None)
        case types.BuiltinFunctionType():
            return value.__qualname__, value.__self__, sys.modules.get(value.__module__ or "")
        case types.MethodWrapperType():
            return value.__name__, value.__self__
        case PurePath():
            return [str(value)]
        case property():
            return value.fget, value.fset
        case contextvars.ContextVar():
            return [value.get(None)]
        case weakref.ref():
            return [value()]
        case io.IOBase() if not value.readable():
            return []
    if isinstance(value, Memoized):  # Only the collector is shown what it remembers.
        return [each for each in gc.get_referents(value) if not isinstance(each, type)]
    if kind.__name__ == "_lru_list_elem":
        return []
    if isinstance(value, torch.Generator):
        return [value.get_state()]
    if kind.__module__ == "torch._ops":
        return str(value), _release("torch")
    # A class may keep some of its attributes from pickle.
    return *_pickled(value), None if _reduces_itself(kind) else getattr(value, "__dict__", None)


def _pickled(value: Any) -> list[Any]:
    reduce = copyreg.dispatch_table.get(type(value))
    saved = reduce(value) if reduce else value.__reduce_ex__(4)
    if isinstance(saved, str):
        return [saved, type(value)]
    return [list(part) if isinstance(part, Iterator) else part for part in saved]
