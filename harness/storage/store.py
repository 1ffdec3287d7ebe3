"""The cache: one file per finished unit or trained model, whole or absent."""

import itertools
import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from filelock import FileLock
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Record:
    """What a unit stored, less its images: arrays, and facts as JSON."""

    arrays: Arrays
    facts: dict[str, Any]


class Store:
    _IMAGES = "adversarial images"

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def load(self, key: str, *, needs_images: bool = False) -> Record | None:
        """The record, or None if it is absent, cut short, or lacks images that are needed."""
        try:
            with safe_open(_used(self._path("units", key)), "numpy") as file:
                names = set(file.keys())
                if needs_images and self._IMAGES not in names:
                    return None
                arrays = {name: file.get_tensor(name) for name in names - {self._IMAGES}}
                return Record(arrays, json.loads(file.metadata()["facts"]))
        except (FileNotFoundError, SafetensorError):
            return None

    def load_images(self, key: str) -> NDArray[np.float32]:
        with safe_open(self._path("units", key), "numpy") as file:
            images: NDArray[np.float32] = file.get_tensor(self._IMAGES)
        return images

    def save(self, key: str, record: Record, images: NDArray[np.float32] | None = None) -> None:
        if images is None and self.load(key, needs_images=True):
            return  # Another run may be counting on those images.
        arrays = record.arrays | ({} if images is None else {self._IMAGES: images})
        _write(self._path("units", key), arrays, {"facts": json.dumps(record.facts)})

    def load_weights(self, key: str) -> Arrays | None:
        try:
            return safetensors.numpy.load_file(_used(self._path("models", key)))
        except (FileNotFoundError, SafetensorError):
            return None

    def save_weights(self, key: str, weights: Arrays) -> None:
        path = self._path("models", key)
        _write(path, weights)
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


def _used(path: Path) -> Path:
    """Marks the file as used now, so that pruning spares it."""
    with suppress(OSError):
        os.utime(path)
    return path


def _write(path: Path, arrays: Arrays, metadata: dict[str, str] | None = None) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{uuid.uuid4().hex}.partial")
    try:
        in_order = {name: np.require(each, requirements="C") for name, each in arrays.items()}
        partial.write_bytes(safetensors.numpy.save(in_order, metadata))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
