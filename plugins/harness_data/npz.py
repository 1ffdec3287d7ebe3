"""Images and labels in a NumPy archive."""

import zipfile
import zlib
from functools import partial
from typing import Literal

import numpy as np

from harness import Dataset, ExistingPath, InputError, Split, as_pixels
from harness_data.archives import require_modest


def npz(*, path: ExistingPath, layout: Literal["nchw", "nhwc"] | None = None) -> Dataset:
    """Arrays named x_test and y_test, and optionally x_train and y_train."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"expected an NPZ archive from numpy.savez, found {path}", option="path")
    with np.load(path) as archive:
        keys = list(archive)
        require_modest(archive.zip, path)

    def split(name: str) -> Split:
        wanted = f"x_{name}", f"y_{name}"
        if not set(wanted) <= set(keys):
            found = ", ".join(keys) or "none"
            message = f"{path}: expected the arrays {' and '.join(wanted)}, found {found}"
            raise InputError(message, option="path")
        try:
            with np.load(path) as archive:
                return Split(as_pixels(archive[wanted[0]], layout), archive[wanted[1]])
        except (ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path}: {', '.join(wanted)}: {error}", option="path") from error

    return Dataset(partial(split, "test"), partial(split, "train") if "x_train" in keys else None)
