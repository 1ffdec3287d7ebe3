"""What the user's code reads from outside while it runs: environment variables, files, folders.

No key can hold these, since they show only as the work is done. They are stored with the result,
which is reused only while they are the same.
"""

import glob
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any

from harness.storage.code_fingerprint import Origin, origin_of
from harness.storage.fingerprint import digest, file_state

# The digest of each thing read, under `VARIABLE`, `FILE` or `MATCHES` and its name.
Reads = dict[str, str]
VARIABLE, FILE, MATCHES = "variable ", "file ", "matches of "
VARIABLE_NAMES = "the names of the variables"
# Stands for whatever was read that cannot be read again, with the reason as its value.
UNREPEATABLE = "unrepeatable"
ASKS_ANOTHER_PROGRAM = {
    **dict.fromkeys(["socket.connect", "socket.sendto", "http.client.send"], "it uses the network"),
    **dict.fromkeys(["subprocess.Popen", "os.system"], "it runs another program"),
    **dict.fromkeys(["os.fork", "os.posix_spawn", "os.spawn"], "it starts another process"),
}
# The folder that each of these events searches, and the pattern that it looks for.
SEARCHES: dict[str, Callable[..., tuple[Any, Any]]] = {
    **dict.fromkeys(["os.listdir", "os.scandir"], lambda folder: (folder, "*")),
    "glob.glob/2": lambda pattern, _, folder, __: (folder, os.fsdecode(pattern)),
    "pathlib.Path.glob": lambda folder, pattern: (folder, pattern),
    "pathlib.Path.rglob": lambda folder, pattern: (folder, f"**/{pattern}"),
}
# These raise no audit event. On Windows, those of `os.path` do not go through `os.stat`.
LOOK_AT_A_PATH = (
    *((os, name) for name in ("stat", "lstat", "access")),
    *((os.path, name) for name in ("exists", "lexists", "isfile", "isdir")),
)
WRITING = os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL


@dataclass(eq=False)
class _Watch:
    reads: Reads
    thread: int = field(default_factory=threading.get_ident)
    older_threads: list[threading.Thread] = field(default_factory=threading.enumerate)
    # What the code made itself is no input.
    written: set[Path] = field(default_factory=set)


_watches: list[_Watch] = []
_wrappers, _wrappers_lock = ExitStack(), threading.Lock()
_noting = threading.local()
_Environment: Any = type(os.environ)


class _WatchedEnvironment(_Environment):  # type: ignore[misc]
    def __getitem__(self, name: str) -> Any:
        _tell(_note, VARIABLE + name)
        return super().__getitem__(name)

    def __iter__(self) -> Any:
        _tell(_note, VARIABLE_NAMES)
        return super().__iter__()


@contextmanager
def noting_reads(reads: Reads) -> Iterator[None]:
    """Adds to `reads` what the user's code reads, in any thread that has no watch of its own."""
    _listen()
    watch = _Watch(reads)
    try:
        with _wrappers_lock:
            _watches.append(watch)
            if len(_watches) == 1:
                _swap(os.environ, "__class__", _WatchedEnvironment)
                for module, name in LOOK_AT_A_PATH:
                    _swap(module, name, _watched(getattr(module, name)))
        yield
    finally:
        with _wrappers_lock:
            _watches[:] = [each for each in _watches if each is not watch]
            if not _watches:
                _wrappers.close()


def of_files(paths: Iterable[Path]) -> Reads:
    return {f"{FILE}{path}": file_state(path) for path in paths}


def without_code(reads: Reads) -> Reads:
    return {name: each for name, each in reads.items() if not name.endswith(".py")}


def are_current(reads: Reads, state: Callable[[str], str] | None = None) -> bool:
    return all((state or state_of)(name) == seen for name, seen in reads.items())


def state_of(name: str) -> str:
    if name.startswith(VARIABLE):
        return digest(os.environ.copy().get(name.removeprefix(VARIABLE)))
    if name == VARIABLE_NAMES:
        return digest(sorted(os.environ))
    if name.startswith(MATCHES):
        found = glob.glob(name.removeprefix(MATCHES), recursive=True, include_hidden=True)  # noqa: PTH207
        return digest(sorted(found))
    return file_state(Path(name.removeprefix(FILE))) if name.startswith(FILE) else ""


def _swap(owner: object, name: str, value: object) -> None:
    _wrappers.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def _watched(look: Callable[..., Any]) -> Callable[..., Any]:
    """The file counts by its content, which native code may read next, as in `torch.jit.load`."""

    @wraps(look)
    def watched(*arguments: Any, **keywords: Any) -> Any:
        _tell(_on_path, arguments[0] if arguments else keywords.get("path"))
        return look(*arguments, **keywords)

    return watched


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so this one is idle outside `noting_reads`."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event in ("open", "sqlite3.connect", "os.mkdir"):
        writes = event == "os.mkdir" or (event == "open" and arguments[2] & WRITING)
        _tell(_on_path, arguments[0], None, writes)
    elif event in SEARCHES and _watches:
        if not (event.startswith("os.") and _lists_in_passing(sys._getframe(1))):
            folder, pattern = SEARCHES[event](*arguments)
            _tell(_on_path, folder or ".", pattern)
    elif event in ASKS_ANOTHER_PROGRAM:
        _tell(lambda watch: watch.reads.update({UNREPEATABLE: ASKS_ANOTHER_PROGRAM[event]}))


def _lists_in_passing(frame: FrameType) -> bool:
    """An import lists every folder on the path, and a glob counts by its matches alone."""
    module = str(frame.f_globals.get("__name__"))
    in_pathlibs_glob = module == "pathlib" and frame.f_code.co_name == "_scandir"
    return in_pathlibs_glob or module == "glob" or module.endswith("bootstrap_external")


def _on_path(watch: _Watch, given: object, pattern: Any = None, writes: bool = False) -> None:
    if not isinstance(given, str | bytes | os.PathLike) or "\0" in os.fsdecode(given):
        return
    path = Path(os.fsdecode(given)).absolute()
    with suppress(ValueError):  # Compiled code stands for its source.
        path = Path(importlib.util.source_from_cache(str(path)))
    is_system = path.parts[1:2] in (("proc",), ("sys",), ("dev",)) and path.parts[2:3] != ("shm",)
    if writes:
        if not path.is_dir():  # A folder that was there already holds what others put in it.
            watch.written.add(path)
    elif not (is_system or path in watch.written) and origin_of(str(path)) == "local":
        matches = pattern and f"{MATCHES}{Path(glob.escape(str(path)), pattern)}"
        _note(watch, matches or f"{FILE}{path}")


def _note(watch: _Watch, name: str) -> None:
    if name not in watch.reads:
        watch.reads[name] = state_of(name)


def _tell(handle: Callable[..., object], *arguments: object) -> None:
    """Calls `handle(watch, *arguments)` for each watch on this thread, if the user is asking."""
    if not _watches or getattr(_noting, "busy", False):
        return
    try:
        _noting.busy = True  # Or our own reading would be noted too.
        asker = _asker(sys._getframe(2))
        own = [each for each in _watches if each.thread == threading.get_ident()]
        for watch in own or list(_watches):
            # The user's code may have handed a library's function and a path to a new pool.
            is_pool = asker is None and threading.current_thread() not in watch.older_threads
            if asker == "local" or (is_pool and handle is _on_path):
                handle(watch, *arguments)
    finally:
        _noting.busy = False


def _asker(frame: FrameType | None) -> Origin | None:
    """Whose code is asking, by itself or through libraries. None if the thread runs only those."""
    while frame and origin_of(frame.f_code.co_filename) == "library":
        if frame.f_code.co_name == "<module>":
            return "library"
        frame = frame.f_back
    if frame and frame.f_code.co_name == "<module>" and not frame.f_back:
        return "library"  # The program's top level, such as a Dask worker's, is no model's code.
    return origin_of(frame.f_code.co_filename) if frame else None
