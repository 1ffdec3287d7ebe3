"""Imports the Python files that a suite names, always as they are on disk now."""

import hashlib
import importlib
import operator
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import pydantic

from harness.components.options import Written, require_path, resolve_path
from harness.records.errors import InputError, describe, unknown
from harness.storage.code_fingerprint import code_behind, library_digest

# The folders that suites' files came from, the latest first; their module names, the latest last.
_folders: list[Path] = []
_named: list[str] = []


def import_file(path: Path) -> ModuleType:
    """Runs the file afresh, and with it the neighbouring files that it imports, now or later."""
    if path.suffix != ".py":
        raise InputError(f"expected a Python file, found {path}")
    _folders[:] = dict.fromkeys([path.parent, *_folders])
    for stale in _neighbours():
        del sys.modules[stale]
    name = f"{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    _named[:] = [*(each for each in _named if each != name), name]
    wrote_bytecode = sys.dont_write_bytecode
    sys.path.insert(0, str(path.parent))
    # Python trusts bytecode written in the same second as an edit of the same length.
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        raise InputError(f"importing {path} failed: {describe(error)}") from error
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(str(path.parent))
        _keep_on_path(str(path.parent))
    return module


def _keep_on_path(folder: str) -> None:
    """For imports inside functions: ahead of earlier suites' folders, behind everything else."""
    ours = [place for place, each in enumerate(sys.path) if Path(each) in _folders[1:]]
    if folder not in sys.path[: min(ours, default=None)]:
        sys.path.insert(min(ours, default=len(sys.path)), folder)


def _neighbours() -> list[str]:
    """The loaded modules that lie beside a suite's file, except libraries and this project."""
    beside = {each.stem for folder in _folders if folder.is_dir() for each in folder.iterdir()}
    return [
        name
        for name, module in list(sys.modules.items())
        if (top := name.partition(".")[0]) in beside and not top.startswith("harness")
        if not library_digest(top)
        if (file := Path(getattr(module, "__file__", None) or ""))
        if any(file == each / f"{top}.py" or file.is_relative_to(each / top) for each in _folders)
    ]


def local_modules() -> list[ModuleType]:
    """The modules that came from suites' own files."""
    return [sys.modules[name] for name in (*_named, *_neighbours()) if name in sys.modules]


def local_sources() -> dict[str, bytes]:
    """Suites' own files, under the relative paths that they would be imported from."""
    found = {}
    for module in (sys.modules[name] for name in _named if name in sys.modules):
        file = Path(str(module.__file__))
        with suppress(OSError):  # An earlier suite's file may have changed since.
            for path, source in code_behind([file])[0].items():
                if path == file:
                    found[f"{module.__name__}.py"] = source
                if path.is_relative_to(file.parent):
                    found[path.relative_to(file.parent).as_posix()] = source
    return found


@dataclass(frozen=True)
class NamedCallable:
    """What `file.py:name` or `package.module:name` refers to."""

    text: str
    name: str
    function: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def key_parts(self) -> tuple[object, ...]:
        return (self.function,)


def _find(text: Any) -> NamedCallable:
    if callable(text):  # A suite written in Python may give the function itself.
        name = getattr(text, "__name__", "factory")
        return NamedCallable(f"{getattr(text, '__module__', None)}:{name}", name, text)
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
        except (Exception, SystemExit) as error:
            raise InputError(f"importing {where} failed: {describe(error)}") from error
    try:
        return NamedCallable(f"{where}:{name}", name, operator.attrgetter(name)(module))
    except AttributeError:
        callables = [key for key, value in vars(module).items() if callable(value)]
        raise InputError(unknown("name", name, callables)) from None


Factory = Annotated[
    NamedCallable,
    pydantic.PlainValidator(_find),
    pydantic.PlainSerializer(lambda found: found.text),
]
