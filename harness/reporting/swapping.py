"""Replaces the run in a folder, so that it holds one whole run wherever the process is killed.

One rename decides the swap: that of the new run to `INCOMING`. From then on the folder's run is
the new one, and each of its files is either still there or in its place. The steps that follow
can be repeated, so whoever comes next finishes them. The files in view are never of two runs,
and run.json leaves first and arrives last.
"""

import json
import logging
import os
import shutil
import signal
import tempfile
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from typing import Any

from harness.reporting.folder_lock import locked

RECORD = "run.json"
PREVIOUS = "previous"
REPLACED = "replaced"
SCRATCH_PREFIX = ".partial-"
INCOMING = ".harness-incoming"
# In `INCOMING`: the earlier run while its files are gathered, and once they all are.
LEAVING, EARLIER = ".leaving", ".earlier"
# Windows refuses to rename a file while a reader or a virus scanner has it open.
PAUSES_FOR_A_BUSY_FILE = (0.01, 0.1, 0.5, 2)


def open_in_run(folder: Path, name: str) -> BufferedReader:
    """A file of the folder's run, wherever a swap has it. It only ever moves in this order."""
    try:
        return (folder / INCOMING / name).open("rb")
    except FileNotFoundError:
        return (folder / name).open("rb")


def run_stamp(folder: Path) -> object:
    """Changes when another run takes the folder."""
    with suppress(OSError), open_in_run(folder, RECORD) as file:
        status = os.fstat(file.fileno())
        return status.st_ino, status.st_mtime_ns, file.read()
    return None


def record_in(folder: Path) -> dict[str, Any]:
    """Empty if run.json is missing, or is some other program's."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and "format_version" in record else {}


def swap_in(run: Path, folder: Path) -> None:
    """Moves the files of the folder `run`, which is used up, into `folder`."""
    with changing(folder):
        _rename(run, folder / INCOMING)
        _finish(folder)


@contextmanager
def changing(folder: Path) -> Iterator[None]:
    """The sole right to change the folder, in which no swap is half done."""
    with locked(folder), _uninterrupted():
        _finish(folder)
        yield


def finish_abandoned_swap(folder: Path) -> None:
    """For readers, who can do without: they never wait, and need no right to write."""
    with suppress(OSError):
        if (folder / INCOMING).exists():
            with locked(folder, wait=False) as held:
                if held:
                    _finish(folder)


def set_aside(names: Iterable[Path], folder: Path) -> None:
    """Moves away whatever has one of these names, or keeps its folder from being made."""
    in_the_way = {
        each
        for name in names
        for each in (name, *name.parents[:-1])
        if os.path.lexists(folder / each) and (each == name or not (folder / each).is_dir())
    }
    if in_the_way:
        aside = Path(tempfile.mkdtemp(prefix=f"{REPLACED}-", dir=folder))
        move(in_the_way, folder, aside)
        logging.getLogger("harness").warning("Files that were in the way are now in %s", aside)


def move(names: Iterable[Path], source: Path, destination: Path) -> None:
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        _rename(source / name, destination / name)


def _finish(folder: Path) -> None:
    incoming = folder / INCOMING
    if not incoming.exists():
        return
    if (incoming / RECORD).exists():
        if not (incoming / EARLIER).exists():
            _gather_earlier_run(folder, incoming / LEAVING)
            _rename(incoming / LEAVING, incoming / EARLIER)
        arriving = [name for name in _files_of(record_in(incoming)) if (incoming / name).exists()]
        set_aside([*arriving, Path(RECORD)], folder)
        move([*arriving, Path(RECORD)], incoming, folder)
    earlier = record_in(incoming / EARLIER)
    if record_in(folder).get("failures") and earlier and not earlier.get("failures"):
        if not (folder / PREVIOUS).is_dir():
            set_aside([Path(PREVIOUS)], folder)
            (folder / PREVIOUS).mkdir()
        swap_in(incoming / EARLIER, folder / PREVIOUS)
    finish_abandoned_swap(folder / PREVIOUS)
    _rename(incoming, discarded := folder / f"{SCRATCH_PREFIX}{uuid.uuid4().hex}")
    shutil.rmtree(discarded, ignore_errors=True)


def _gather_earlier_run(folder: Path, leaving: Path) -> None:
    leaving.mkdir(exist_ok=True)
    if record_in(folder) and not record_in(leaving):
        move([Path(RECORD)], folder, leaving)
    names = _files_of(record_in(leaving))
    # A file that is in both places was made by the user, after a kill.
    left = [name for name in names if (folder / name).is_file() and not (leaving / name).exists()]
    move(left, folder, leaving)
    for parent in sorted({each for name in names for each in name.parents[:-1]}, reverse=True):
        with suppress(OSError):  # It goes only if it is empty.
            (folder / parent).rmdir()


def _files_of(record: dict[str, Any]) -> list[Path]:
    """All but run.json, and none outside the folder."""
    names = {Path(name) for name in record.get("files", ())} - {Path(RECORD)}
    return sorted(name for name in names if not name.anchor and ".." not in name.parts)


def _rename(source: Path, destination: Path) -> None:
    for pause in PAUSES_FOR_A_BUSY_FILE:
        with suppress(PermissionError):
            source.replace(destination)
            return
        time.sleep(pause)
    source.replace(destination)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off Ctrl-C and termination for the few renames of a swap."""
    caught: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    handlers = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if in_main else ())
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for pending in caught:
            signal.raise_signal(pending)
