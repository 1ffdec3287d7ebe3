"""Digests of values that can change a result: options, arrays and the content of files."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np


def digest(*parts: object) -> str:
    """One digest of JSON values, arrays, bytes and paths (which stand for their content)."""
    return hashlib.sha256(json.dumps(parts, default=_stand_in).encode()).hexdigest()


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
