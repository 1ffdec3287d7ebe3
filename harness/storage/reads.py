"""What the user's code reads from outside while it runs: environment variables and files.

No key can hold these, since they show only as the work is done. They are stored with the result,
which is reused only while they are the same.
"""

import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from harness.storage.code_fingerprint import origin_of
from harness.storage.fingerprint import digest

# The digest of each thing read, under `VARIABLE` or `FILE` and its name.
Reads = dict[str, str]
VARIABLE, FILE = "variable ", "file "
# Stands for whatever was read that cannot be read again, with the reason as its value.
UNREPEATABLE = "unrepeatable"
ASKS_ANOTHER_PROGRAM = {
    **dict.fromkeys(["socket.connect", "socket.sendto", "http.client.send"], "it uses the network"),
    **dict.fromkeys(["subprocess.Popen", "os.system"], "it runs another program"),
}

_watch = threading.local()
_Environment: Any = type(os.environ)


class _WatchedEnvironment(_Environment):  # type: ignore[misc]
    def __getitem__(self, name: str) -> Any:
        if _by_the_user():
            _note(VARIABLE + name)
        return super().__getitem__(name)


@contextmanager
def noting_reads(reads: Reads) -> Iterator[None]:
    """Adds to `reads` what the user's code reads in this thread."""
    _listen()
    earlier = type(os.environ), getattr(_watch, "reads", None)
    os.environ.__class__, _watch.reads, _watch.written = _WatchedEnvironment, reads, set()
    try:
        yield
    finally:
        os.environ.__class__, _watch.reads = earlier


def of_files(paths: Iterable[Path]) -> Reads:
    return {f"{FILE}{path}": digest(path) for path in paths}


def without_code(reads: Reads) -> Reads:
    return {name: each for name, each in reads.items() if not name.endswith(".py")}


def are_current(reads: Reads, state: Callable[[str], str] | None = None) -> bool:
    return all((state or state_of)(name) == seen for name, seen in reads.items())


def state_of(name: str) -> str:
    if name.startswith(VARIABLE):
        return digest(os.environ.copy().get(name.removeprefix(VARIABLE)))
    return digest(Path(name.removeprefix(FILE))) if name.startswith(FILE) else ""


@cache
def _listen() -> None:
    """Python cannot remove an audit hook, so this one is idle outside `noting_reads`."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and not isinstance(arguments[0], int) and _by_the_user():
        _on_open(Path(os.fsdecode(arguments[0])).absolute(), arguments[2])
    elif event in ASKS_ANOTHER_PROGRAM and _by_the_user():
        _watch.reads[UNREPEATABLE] = ASKS_ANOTHER_PROGRAM[event]


def _on_open(path: Path, flags: int) -> None:
    with suppress(ValueError):  # Compiled code stands for its source.
        path = Path(importlib.util.source_from_cache(str(path)))
    is_system = path.parts[1:2] in (("proc",), ("sys",), ("dev",)) or path.is_dir()
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_APPEND | os.O_EXCL):
        _watch.written.add(path)
    elif not (is_system or path in _watch.written) and origin_of(str(path)) == "local":
        _note(f"{FILE}{path}")


def _note(name: str) -> None:
    reads, _watch.reads = _watch.reads, None  # Or this reading would be noted too.
    try:
        if name not in reads:
            reads[name] = state_of(name)
    finally:
        _watch.reads = reads


def _by_the_user() -> bool:
    """Whether the user's code is asking, by itself or through a library that is imported."""
    if getattr(_watch, "reads", None) is None:
        return False
    frame: FrameType | None = sys._getframe(2)
    while frame and origin_of(frame.f_code.co_filename) == "library":
        if frame.f_code.co_name == "<module>":
            return False
        frame = frame.f_back
    return frame is not None and origin_of(frame.f_code.co_filename) == "local"
