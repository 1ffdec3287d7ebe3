"""Puts a new output folder in place. An earlier one is touched only once that is complete."""

import json
import logging
import os
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from harness.errors import InputError
from harness.output.results import require_known_format

PREVIOUS = "previous"
REPLACED = "replaced"


def require_writable(folder: Path) -> None:
    existing = next(each for each in (folder, *folder.resolve().parents) if each.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"cannot write to {folder}: {existing} is not a writable folder")
    require_known_format(_record_in(folder).get("format_version", 0), folder)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder on the same disk as `folder`, so that files move in without copying."""
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in folder.glob(".partial-*"):  # From a run that was killed.
        if leftover.stat().st_mtime < time.time() - 86400:
            shutil.rmtree(leftover, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder) as scratch:
        yield Path(scratch)


def publish(scratch: Path, folder: Path) -> None:
    """Swaps the staged run for the earlier one. No file of the user's is ever deleted.

    A run with failures keeps an earlier run that had none, in the subfolder `previous`.
    """
    new, old = _record_in(scratch), _record_in(folder)
    listed = {Path(name) for name in old.get("files", ())}
    earlier = {name for name in listed if not name.is_absolute() and ".." not in name.parts}
    arriving, discarded = set(map(Path, new["files"])), scratch / ".earlier"
    with _uninterrupted():
        if in_the_way := [name for name in arriving - earlier if (folder / name).exists()]:
            aside = Path(tempfile.mkdtemp(prefix=f"{REPLACED}-", dir=folder))
            _move(in_the_way, folder, aside)
            logging.getLogger("harness").warning("Files that were in the way are now in %s", aside)
        # run.json leaves first and arrives last, so a folder that has one is whole.
        _move(sorted(earlier, key=lambda name: name != Path("run.json")), folder, discarded)
        _move(sorted(arriving, key=lambda name: name == Path("run.json")), scratch, folder)
        if new["failures"] and old and not old["failures"]:
            (folder / PREVIOUS).mkdir(exist_ok=True)
            publish(discarded, folder / PREVIOUS)


def _move(names: list[Path], source: Path, destination: Path) -> None:
    for name in names:
        if (source / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).rename(destination / name)
    for parent in sorted({each for name in names for each in name.parents[:-1]}, reverse=True):
        with suppress(OSError):  # It goes only if it is empty.
            (source / parent).rmdir()


def _record_in(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / "run.json").read_bytes())
    except (OSError, ValueError):
        return {}
    return record if isinstance(record, dict) and "format_version" in record else {}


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
