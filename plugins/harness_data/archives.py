"""Refuses an archive that would fill the memory or the disk, before unpacking any of it."""

from functools import partial
from io import BufferedIOBase
from itertools import islice
from pathlib import Path
from typing import IO
from zipfile import ZipFile

from harness import InputError

MOST_BYTES = 16 * 2**30
MOST_RATIO = 200
ALWAYS_FINE_BYTES = 2**30


def read_modestly(file: BufferedIOBase | IO[bytes], path: Path) -> bytes:
    """For a file of a public set, none of which comes near the limit."""
    pieces = list(islice(iter(partial(file.read, 2**20), b""), 1 + ALWAYS_FINE_BYTES // 2**20))
    if sum(map(len, pieces)) > ALWAYS_FINE_BYTES:
        raise InputError(f"{path} would unpack to more than the limit of 1 GiB", option="root")
    return b"".join(pieces)


def require_modest(archive: ZipFile, path: Path) -> None:
    size = sum(member.file_size for member in archive.infolist())
    if size > min(MOST_BYTES, max(ALWAYS_FINE_BYTES, MOST_RATIO * path.stat().st_size)):
        raise InputError(
            f"{path} would unpack to {size / 2**30:.1f} GiB. The limit is {MOST_BYTES >> 30} GiB, "
            f"and above 1 GiB {MOST_RATIO} times the file's size. Use `folder` for large sets"
        )
