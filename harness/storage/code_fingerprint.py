"""Whose code a file is, and digests of the code that is known by its files."""

import ast
import base64
import csv
import hashlib
import importlib.metadata
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Literal

from harness.storage.fingerprint import digest

CORE = Path(__file__).parents[1]
# `built-in` are this project's plugins. `local` is the user's code, which may change at any time.
Origin = Literal["core", "built-in", "library", "local"]
SITE_FOLDERS = {"site-packages", "dist-packages"}
STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix, "DLLs")


@cache
def origin_of(file: str) -> Origin:
    path = Path(os.path.realpath(file))
    if path.is_relative_to(CORE.resolve()) and "suites" not in path.parts[len(CORE.parts) :]:
        return "core"
    if file.startswith("<frozen") or _is_installed(path):
        return "library"
    return "built-in" if path.is_relative_to(CORE.resolve().with_name("plugins")) else "local"


def origin_of_module(module: str | None) -> Origin:
    top = str(module).partition(".")[0]
    if top in sys.builtin_module_names:
        return "library"
    files = (
        getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        for name in (module or "", top)
    )
    file = next(filter(None, files), None)
    return origin_of(file) if file and top != "__main__" else "local"


def _is_installed(path: Path) -> bool:
    """Outside Python's own folders, the user's code may lie among the installed packages."""
    if SITE_FOLDERS & set(path.parts):
        return True
    if any(path.is_relative_to(_resolved(each)) for each in STANDARD_LIBRARY):
        return True
    folders = {_resolved(Path(each).absolute()) for each in sys.path} & set(path.parents)
    listed = {_hashes_in(each).get(path.relative_to(each).as_posix()) for each in folders}
    return any(listed) and path.is_file() and _hash_as_recorded(path) in listed


_resolved = cache(Path.resolve)


@cache
def _hashes_in(folder: Path) -> dict[str, str]:
    """Of the files that were installed into `folder`, by their paths from it."""
    records = (each.read_text("utf-8") for each in folder.glob("*.dist-info/RECORD"))
    rows = (row for record in records for row in csv.reader(record.splitlines()))
    return {row[0]: row[1] for row in rows if len(row) > 1}


def _hash_as_recorded(path: Path) -> str:
    found = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest())
    return f"sha256={found.decode().rstrip('=')}"


@cache
def built_in_digest(file: str) -> str:
    """Covers a file of a built-in plugin, the files that it imports, and their libraries."""
    sources, libraries = code_behind([Path(file)])
    return digest(sorted({*map(logic_digest, sources.values()), *libraries}))


@cache
def logic_digest(source: bytes) -> str:
    """Of all but the layout, the comments, the docstrings and the messages that are raised."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            node.exc.args = []
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            node.value.value = None
    return digest(ast.dump(tree))


def code_behind(files: Iterable[Path]) -> tuple[dict[Path, bytes], set[str]]:
    """The source of `files` and of the files that they import, and their libraries' digests."""
    sources: dict[Path, bytes] = {}
    libraries: set[str] = set()
    pending = list(files)
    while pending:
        if (path := pending.pop()) not in sources:
            sources[path] = path.read_bytes()
            for level, name in _imports(sources[path]) if path.suffix == ".py" else ():
                pending += (found := files_imported(path, level, name))
                if not (found or level) and (library := library_digest(name.partition(".")[0])):
                    libraries.add(library)
    return sources, libraries


def files_imported(importer: Path, level: int, name: str) -> list[Path]:
    """What an import statement would run, outside the core and the installed libraries."""
    top = name.partition(".")[0]
    if level:
        return _files(importer.parents[level - 1], name)
    if not (importer.parent / "__init__.py").exists() and _files(importer.parent, top):
        return _files(importer.parent, name)
    if top in sys.stdlib_module_names:
        return []
    files = [file for root in _roots(top) for file in _files(root, name)]
    return [file for file in files if origin_of(str(file)) in ("local", "built-in")]


@cache
def _imports(source: bytes) -> list[tuple[int, str]]:
    try:
        return list(_import_statements(ast.parse(source)))
    except SyntaxError:  # It cannot run, so it imports nothing.
        return []


def _import_statements(tree: ast.AST) -> Iterator[tuple[int, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from ((node.level, prefix + alias.name) for alias in node.names)


def _files(root: Path, name: str) -> list[Path]:
    """The files that importing the dotted `name` from `root` would run."""
    parts = name.split(".")
    stems = [root.joinpath(*parts[:count]) for count in range(1, len(parts) + 1)]
    files = [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py"))]
    return [file for file in files if file.is_file()]


def _roots(top: str) -> Iterator[Path]:
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # It is loaded, and came from no file.
        return
    if spec and spec.submodule_search_locations:
        yield from (Path(folder).parent for folder in spec.submodule_search_locations)
    elif spec and spec.origin:
        yield Path(spec.origin).parent


@cache
def library_digest(top: str) -> str | None:
    """The installer's hashes of a package's files: finer than its version. None for local code."""
    if top == "harness":  # It is keyed apart, so that trained weights outlive an upgrade.
        return None
    starts = (f"{top}/", f"{top}.py,")
    lines = [
        line
        for record in _install_records()
        if any(start in record for start in starts)
        for line in record.splitlines()
        if line.startswith(starts) and "sha256=" in line
    ]
    lines = lines or [*_unrecorded_files(top)]
    return digest(sorted(lines)) if lines else None


def _unrecorded_files(top: str) -> Iterator[str]:
    """conda and Debian may leave no hashes, and a file that was copied in has none."""
    folders = [Path(each) for each in sys.path if Path(each).name in SITE_FOLDERS]
    for folder in folders if top.isidentifier() else ():
        for file in (folder / f"{top}.py", *(folder / top).rglob("*")):
            if file.suffix in (".py", ".so", ".pyd") and file.is_file():
                status = file.stat()
                yield f"{file.relative_to(folder)},{status.st_size},{status.st_mtime_ns}"


@cache
def _install_records() -> list[str]:
    return [each.read_text("RECORD") or "" for each in importlib.metadata.distributions()]
