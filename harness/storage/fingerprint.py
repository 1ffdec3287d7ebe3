"""Digests of values that can change a result: options, arrays and the content of files."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

# A larger file is known by its size and its times, since hashing it would take seconds.
MOST_BYTES_HASHED = 2**28


def digest(*parts: object) -> str:
    """One digest of JSON values, arrays, bytes and paths (which stand for their content)."""
    return hashlib.sha256(json.dumps(parts, default=_stand_in).encode()).hexdigest()


def file_state(path: Path) -> str:
    """Of whatever is at `path`, if anything. A folder counts only as being there."""
    try:
        status = path.stat()
        if not path.is_file():
            return digest(path.is_dir())
        if status.st_size > MOST_BYTES_HASHED:
            return digest(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        return digest(path)
    except (OSError, ValueError) as error:
        return type(error).__name__


def named_files(value: object) -> list[Path]:
    """The paths among options, which stand for their files' content."""
    if isinstance(value, Mapping | list | tuple):
        items = value.values() if isinstance(value, Mapping) else value
        return [path for each in items for path in named_files(each)]
    return [value] if isinstance(value, Path) else []


def _stand_in(value: object) -> object:
    if isinstance(value, np.ndarray):
        return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()
    if isinstance(value, Path):
        if value.is_dir():
            return {str(f.relative_to(value)): f for f in sorted(value.rglob("*")) if f.is_file()}
        if not value.exists():
            return str(value)
        with value.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, set | frozenset):
        return sorted(map(digest, value))
    return getattr(value, "fingerprint", None) or repr(value)
