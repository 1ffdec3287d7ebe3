"""MNIST and Fashion-MNIST, in the IDX format."""

import gzip
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from harness import Dataset, Split, SuitePath
from harness_data.archives import read_modestly
from harness_data.public import Download, expecting, first_existing, root_or_default

GARMENTS = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)


def mnist(*, root: SuitePath | None = None) -> Dataset:
    """Handwritten digits, 28×28 (LeCun, Cortes and Burges)."""
    return _dataset("MNIST", root_or_default(root), tuple("0123456789"))


def fashion_mnist(*, root: SuitePath | None = None) -> Dataset:
    """Ten kinds of clothing, 28×28 (Xiao, Rasul and Vollgraf)."""
    return _dataset("FashionMNIST", root_or_default(root), GARMENTS)


def _dataset(name: str, root: Path, class_names: tuple[str, ...]) -> Dataset:
    download = Download(name, root, (f"{name}/raw",))

    def read(stem: str) -> NDArray[np.uint8] | None:
        spellings = (stem, stem.replace("-idx", ".idx"))
        places = [
            f"{folder}{each}" for folder in (f"{name}/raw/", "raw/", "") for each in spellings
        ]
        path = first_existing(root, *(place + end for place in places for end in ("", ".gz")))
        return _read_idx(path) if path else None

    def split(prefix: str) -> Split:
        stems = f"{prefix}-images-idx3-ubyte", f"{prefix}-labels-idx1-ubyte"
        images, labels = (download.fetch(partial(read, stem)) for stem in stems)
        return Split(images[:, None], labels)

    return Dataset(partial(split, "t10k"), partial(split, "train"), class_names)


def _read_idx(path: Path) -> NDArray[np.uint8]:
    with expecting("a whole IDX file", path):
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            content = read_modestly(file, path)
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
