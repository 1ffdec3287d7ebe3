"""Digests of code: a file, the local files that it imports, and the libraries that those do."""

import ast
import importlib.metadata
import importlib.util
import inspect
import sys
import uuid
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.storage.fingerprint import digest

_first_seen: dict[Path, tuple[object, bytes]] = {}


def code_digest(target: Any) -> str:
    """Covers the file that defines `target`, the local files it imports, and their libraries."""
    target = inspect.unwrap(target)
    module = target if inspect.ismodule(target) else sys.modules.get(target.__module__)
    if module is None or getattr(module, "__file__", None) is None:
        return uuid.uuid4().hex  # Code typed at a prompt has no file to watch: never reuse it.
    sources, libraries = code_behind(module)
    return digest(_place_in_file(target), sorted({*map(digest, sources.values()), *libraries}))


def code_behind(module: ModuleType) -> tuple[dict[Path, bytes], set[str]]:
    """The source of the module and of the local files it imports, and their libraries' digests."""
    package = module.__name__.partition(".")[0]
    sources: dict[Path, bytes] = {}
    libraries: set[str] = set()
    pending = [Path(str(module.__file__))]
    spaces = [getattr(each, "__dict__", {}) for each in list(sys.modules.values())]
    loaded = {space.get("__file__"): space.get("__spec__") for space in spaces}
    while pending:
        path = pending.pop()
        if path in sources:
            continue
        source = sources[path] = _running_source(path, loaded.get(str(path)))
        for level, name in _imports(source) if path.suffix == ".py" else ():
            top = name.partition(".")[0]
            if level:
                pending += _files(path.parents[level - 1], name)
            elif top == "harness" != package:
                continue  # The core is keyed apart, so that trained weights outlive an upgrade.
            elif not (path.parent / "__init__.py").exists() and _files(path.parent, top):
                pending += _files(path.parent, name)
            elif top in sys.stdlib_module_names:
                continue
            elif top != package and (installed := library_digest(top)):
                libraries.add(installed)
            else:
                pending += [file for root in _roots(top) for file in _files(root, name)]
    return sources, libraries


def _running_source(path: Path, spec: object) -> bytes:
    """A loaded module goes on running its old code after its file is edited, until a reload."""
    if spec is None or _first_seen.get(path, (None, b""))[0] is not spec:
        _first_seen[path] = spec, path.read_bytes()
    return _first_seen[path][1]


def origin_digest(target: Any) -> str:
    """Like `code_digest`, but an installed library, which may be vast, is not read file by file."""
    module = target.__name__ if inspect.ismodule(target) else target.__module__
    return library_digest(module.partition(".")[0]) or code_digest(target)


def _place_in_file(target: Any) -> object:
    """Tells apart the definitions of one file, and closures that were made with other values."""
    if not inspect.isfunction(target):
        return getattr(target, "__qualname__", "")
    captured = [cell.cell_contents for cell in target.__closure__ or ()]
    plain = [each for each in captured if isinstance(each, int | float | str)]
    return target.__qualname__, target.__code__.co_firstlineno, plain


@cache
def _imports(source: bytes) -> list[tuple[int, str]]:
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            found += [(node.level, prefix + alias.name) for alias in node.names]
    return found


def _files(root: Path, name: str) -> list[Path]:
    """The files that importing the dotted `name` from `root` would run."""
    parts = name.split(".")
    stems = [root.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)]
    files = [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py"))]
    return [file for file in files if file.is_file()]


def _roots(top: str) -> Iterator[Path]:
    spec = None if top == "__main__" else importlib.util.find_spec(top)
    if spec and spec.submodule_search_locations:
        yield from (Path(folder).parent for folder in spec.submodule_search_locations)
    elif spec and spec.origin:
        yield Path(spec.origin).parent


@cache
def library_digest(top: str) -> str | None:
    """The installer's hashes of a package's files: finer than its version. None for local code."""
    starts = (f"{top}/", f"{top}.py,")
    lines = [
        line
        for record in _install_records()
        if any(start in record for start in starts)
        for line in record.splitlines()
        if line.startswith(starts) and "sha256=" in line
    ]
    return digest(sorted(lines)) if lines else None


@cache
def _install_records() -> list[str]:
    return [each.read_text("RECORD") or "" for each in importlib.metadata.distributions()]
