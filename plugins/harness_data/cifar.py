"""CIFAR-10 and CIFAR-100, in their authors' Python format, unpacked or as the archive."""

import io
import pickle
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness import Dataset, Split, SuitePath
from harness_data.archives import read_modestly
from harness_data.public import Download, expecting, first_existing, root_or_default


@dataclass(frozen=True)
class _Layout:
    name: str
    folder: str
    archive: str
    meta: str
    test: str
    train: tuple[str, ...]
    prefix: str = ""


def cifar10(*, root: SuitePath | None = None) -> Dataset:
    """Ten classes of 32×32 photographs (Krizhevsky)."""
    batches = tuple(f"data_batch_{number}" for number in range(1, 6))
    names = "CIFAR10", "cifar-10-batches-py", "cifar-10-python.tar.gz", "batches.meta", "test_batch"
    return _dataset(_Layout(*names, batches), root_or_default(root))


def cifar100(*, root: SuitePath | None = None) -> Dataset:
    """A hundred classes of 32×32 photographs (Krizhevsky)."""
    names = "CIFAR100", "cifar-100-python", "cifar-100-python.tar.gz", "meta", "test"
    return _dataset(_Layout(*names, ("train",), "fine_"), root_or_default(root))


def _dataset(layout: _Layout, root: Path) -> Dataset:
    download = Download(layout.name, root, (layout.archive, layout.folder))

    def read(*names: str) -> list[dict[str, Any]]:
        return download.fetch(lambda: _read(layout, root, names))

    def split(*names: str) -> Split:
        batches = read(*names)
        images = np.concatenate([batch["data"] for batch in batches]).reshape(-1, 3, 32, 32)
        return Split(images, np.concatenate([each[f"{layout.prefix}labels"] for each in batches]))

    class_names = tuple(read(layout.meta)[0][f"{layout.prefix}label_names"])
    return Dataset(lambda: split(layout.test), lambda: split(*layout.train), class_names)


def _read(layout: _Layout, root: Path, names: tuple[str, ...]) -> list[dict[str, Any]] | None:
    found = first_existing(root, f"{layout.folder}/{layout.meta}", layout.meta, layout.archive)
    if found is None:
        return None
    whole = f"a whole file of {layout.name}"
    if found.name == layout.archive:
        with expecting(whole, found), tarfile.open(found) as archive:
            files = [archive.extractfile(f"{layout.folder}/{name}") for name in names]
            return [_unpickle(read_modestly(file, found) if file else b"") for file in files]
    batches = []
    for path in map(found.with_name, names):
        with expecting(whole, path):
            batches.append(_unpickle(path.read_bytes()))
    return batches


class _ArraysOnly(pickle.Unpickler):
    """A data file must not be able to run code."""

    def find_class(self, module: str, name: str) -> Any:
        array_parts = ("ndarray", "dtype", "_reconstruct", "_frombuffer", "scalar")
        if (module.partition(".")[0] == "numpy" and name in array_parts) or (
            (module, name) == ("_codecs", "encode")
        ):
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise pickle.UnpicklingError(f"expected only arrays, found {module}.{name}")


def _unpickle(content: bytes) -> dict[str, Any]:
    return dict(_ArraysOnly(io.BytesIO(content), encoding="latin1").load())
