"""Puts new output in place. What a folder holds is touched only once that is complete."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from harness.records.errors import InputError
from harness.reporting.results import Results, require_known_format
from harness.reporting.swapping import PREVIOUS as PREVIOUS
from harness.reporting.swapping import (
    RECORD,
    SCRATCH_PREFIX,
    changing,
    move,
    record_in,
    run_stamp,
    set_aside,
    swap_in,
)


def require_writable(folder: Path) -> None:
    existing = next(each for each in (folder, *folder.resolve().parents) if each.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"cannot write to {folder}: {existing} is not a writable folder")
    require_known_format(record_in(folder).get("format_version", 0), folder)


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A scratch folder on the same disk as `folder`, so that files move in without copying."""
    folder.mkdir(parents=True, exist_ok=True)
    for leftover in folder.glob(f"{SCRATCH_PREFIX}*"):  # From a run that was killed.
        with suppress(OSError):  # Or from one that has just ended.
            if leftover.stat().st_mtime < time.time() - 86400:
                shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=folder) as private:
        # Inside, because other users who read the folder must be able to look into it.
        (scratch := Path(private, "run")).mkdir()
        yield scratch


def publish(scratch: Path, folder: Path) -> Results:
    """Swaps the staged run for the earlier one. No file of the user's is ever deleted.

    A run with failures keeps an earlier run that had none, in the subfolder `previous`.
    Returns the staged run's results, whichever run has the folder by then.
    """
    results = replace(Results.open(scratch), folder=folder)
    swap_in(scratch, folder)
    return results


def add_to_run(scratch: Path, folder: Path, stamp: object) -> list[Path] | None:
    """Moves the staged files in and returns their paths, unless the run of `stamp` is gone."""
    names = [each.relative_to(scratch) for each in sorted(scratch.rglob("*")) if each.is_file()]
    with changing(folder):
        if run_stamp(folder) != stamp:
            return None
        record = record_in(folder)
        listed = set(record.get("files", ()))
        if unlisted := [name for name in names if name.as_posix() not in listed]:
            set_aside(unlisted, folder)
            # Listed, so that they leave with this run.
            record["files"] = sorted(listed | {name.as_posix() for name in unlisted})
            text = json.dumps(record, indent=1, ensure_ascii=False)
            (scratch / RECORD).write_text(text + "\n", encoding="utf-8")
            move([Path(RECORD)], scratch, folder)
        move(names, scratch, folder)
    return [folder / name for name in names]
