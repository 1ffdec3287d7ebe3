"""Imports the Python files that a suite names, always as they are on disk now."""

import hashlib
import importlib.util
import operator
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import pydantic

from harness.errors import InputError, describe, unknown
from harness.fingerprint import digest, origin_digest
from harness.options import require_path, resolve_path
from harness.yaml_text import Written

_named: set[str] = set()
_neighbours: set[str] = set()


def import_file(path: Path) -> ModuleType:
    """Runs the file afresh, and with it the neighbouring files that it imports."""
    while _neighbours:
        sys.modules.pop(_neighbours.pop(), None)
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None:
        raise InputError(f"expected a Python file, found {path}")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    _named.add(name)
    folder, known, wrote_bytecode = str(path.parent), set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, folder)
    # Python trusts bytecode written in the same second as an edit of the same length.
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    except Exception as error:
        raise InputError(f"importing {path} failed: {describe(error)}") from error
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(folder)
        if folder not in sys.path:
            sys.path.append(folder)  # For imports inside functions.
        _neighbours.update(new for new in set(sys.modules) - known if _is_beside(new, path))
    return module


def local_modules() -> list[ModuleType]:
    """The modules that came from suites' own files."""
    return [sys.modules[name] for name in _named | _neighbours if name in sys.modules]


def _is_beside(name: str, path: Path) -> bool:
    top = path.parent / name.partition(".")[0]
    file = Path(vars(sys.modules[name]).get("__file__") or "")
    return file == top.with_suffix(".py") or file.is_relative_to(top)


@dataclass(frozen=True)
class NamedCallable:
    """What `file.py:name` or `package.module:name` refers to."""

    text: str
    name: str
    function: Callable[..., Any]
    # The module that was named, which may have imported the function from elsewhere.
    origin: Any

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    @property
    def fingerprint(self) -> str:
        return digest(self.name, origin_digest(self.origin))


def _find(text: Any) -> NamedCallable:
    if callable(text):  # A suite written in Python may give the function itself.
        name = getattr(text, "__name__", "factory")
        return NamedCallable(f"{text.__module__}:{name}", name, text, text)
    where, _, name = str(text).rpartition(":")
    if not where or not name:
        raise InputError(f"expected file.py:Name or package.module:name, found {text!r}")
    if where.endswith(".py"):
        path = require_path(
            resolve_path(Written(where).within(getattr(text, "folders", (Path(),))))
        )
        where, module = str(path), import_file(path)
    else:
        try:
            module = pkgutil.resolve_name(f"{where}:")
        except Exception as error:
            raise InputError(f"importing {where} failed: {describe(error)}") from error
    try:
        return NamedCallable(f"{where}:{name}", name, operator.attrgetter(name)(module), module)
    except AttributeError:
        callables = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(unknown("name", name, callables)) from None


Factory = Annotated[
    NamedCallable,
    pydantic.PlainValidator(_find),
    pydantic.PlainSerializer(lambda found: found.text),
]
