"""Where the cache is, what it holds, and pruning it."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import platformdirs

CONTENTS = {"units": "attack and analysis results", "models": "trained models", "data": "downloads"}


def cache_folder() -> Path:
    default = platformdirs.user_cache_path("adversarial-harness")
    return Path(os.environ.get("HARNESS_CACHE") or default).expanduser()


def _files(kind: str) -> Iterator[Path]:
    """Under `units` and `models`, only files with the store's own kind of name."""
    pattern = "**/*" if kind == "data" else "[0-9a-f]" * 2 + "/" + "[0-9a-f]" * 64 + ".*"
    files = (cache_folder() / kind).glob(pattern)
    return (each for each in files if each.is_file() and each.suffix != ".lock")


def _total(sizes: list[int]) -> str:
    return f"{len(sizes):,} files, {sum(sizes) / 2**20:,.1f} MiB"


def describe_cache() -> str:
    lines = [
        f"  {kind:<7} {_total([each.stat().st_size for each in _files(kind)])} ({what})"
        for kind, what in CONTENTS.items()
    ]
    return "\n".join([str(cache_folder()), *lines])


def prune(days: float, *, models: bool) -> str:
    """Deletes what no run has used for `days`. Downloads stay."""
    freed = []
    for kind in ("units", "models") if models else ("units",):
        for file in _files(kind):
            # A run may be writing a partial file just now.
            age = max(days, file.suffix == ".partial") * 86400
            with suppress(FileNotFoundError):
                if (status := file.stat()).st_mtime <= time.time() - age:
                    file.unlink()
                    freed.append(status.st_size)
    return f"Deleted {_total(freed)}."
