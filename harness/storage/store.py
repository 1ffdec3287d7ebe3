"""The cache: one file per finished unit or trained model, whole or absent."""

import itertools
import json
import os
import uuid
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import safetensors.numpy
from filelock import FileLock
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from harness.records.outcomes import Record
from harness.storage.fingerprint import digest


class Store:
    _IMAGES = "adversarial images"

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load(self, key: str, *, needs_images: bool = False) -> Record | None:
        """The record, or None if it is absent, damaged, or lacks images that are needed."""
        record = _read(self._path("units", key), () if needs_images else (self._IMAGES,))
        if record and needs_images and record.arrays.pop(self._IMAGES, None) is None:
            return None
        return record

    def load_images(self, key: str) -> NDArray[np.float32]:
        if not (record := _read(self._path("units", key))):
            raise FileNotFoundError("a cached unit was deleted or damaged during the run")
        return record.arrays[self._IMAGES]

    def save(self, key: str, record: Record, images: NDArray[np.float32] | None = None) -> None:
        kept = self.load(key, needs_images=True) if images is None else None
        if kept and _agree(kept, record):
            return  # Another run may be counting on those images.
        arrays = record.arrays | ({} if images is None else {self._IMAGES: images})
        _write(self._path("units", key), Record(arrays, record.facts))

    def load_weights(self, key: str) -> Record | None:
        return _read(self._path("models", key))

    def save_weights(self, key: str, record: Record) -> None:
        path = self._path("models", key)
        _write(path, record)
        for checkpoint in path.parent.glob(f"{key}.*.checkpoint"):
            checkpoint.unlink()

    def checkpoints(self, key: str) -> Iterator[Path]:
        path = self._path("models", key)
        return (path.with_suffix(f".{stage}.checkpoint") for stage in itertools.count())

    @contextmanager
    def training_lock(self, key: str) -> Iterator[None]:
        """Makes a second run wait for a model that the first is training."""
        with FileLock(self._path("models", key).with_suffix(".lock")):
            yield

    def _path(self, kind: str, key: str) -> Path:
        return self.folder / kind / key[:2] / f"{key}.safetensors"


def _agree(old: Record, new: Record) -> bool:
    """If they do not, the key missed a change, and what was computed afresh must replace it."""
    same_arrays = digest(sorted(old.arrays.items())) == digest(sorted(new.arrays.items()))
    return same_arrays and old.facts.get("reads") == new.facts.get("reads")


def _read(path: Path, leaving_out: Collection[str] = ()) -> Record | None:
    """A machine that loses power can leave a file of the right length with the wrong bytes."""
    with suppress(OSError):
        os.utime(path)  # So that pruning spares it.
    try:
        with safe_open(path, "numpy") as file:
            facts, checksums = (json.loads(file.metadata()[part]) for part in ("facts", "crc32"))
            arrays = {name: file.get_tensor(name) for name in checksums if name not in leaving_out}
    except (FileNotFoundError, SafetensorError, KeyError, TypeError, ValueError):
        return None
    whole = all(zlib.crc32(each.data) == checksums[name] for name, each in arrays.items())
    return Record(arrays, facts) if whole else None


def _write(path: Path, record: Record) -> None:
    arrays = {name: np.require(each, requirements="C") for name, each in record.arrays.items()}
    checksums = {name: zlib.crc32(each.data) for name, each in arrays.items()}
    metadata = {"facts": json.dumps(record.facts), "crc32": json.dumps(checksums)}
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(safetensors.numpy.save(arrays, metadata))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
