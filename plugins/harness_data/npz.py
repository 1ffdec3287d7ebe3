"""Images and labels in a NumPy archive."""

import zipfile
import zlib
from typing import Literal

import numpy as np

from harness import Dataset, ExistingPath, InputError, Split, as_pixels
from harness_data.archives import require_modest
from harness_data.bit_depth import depth_notices


def npz(*, path: ExistingPath, layout: Literal["nchw", "nhwc"] | None = None) -> Dataset:
    """Arrays named x_test and y_test, and optionally x_train and y_train."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"expected an NPZ archive from numpy.savez, found {path}", option="path")
    with np.load(path) as archive:
        keys = list(archive)
        require_modest(archive.zip, path)

    def read(name: str) -> tuple[Split, tuple[str, ...]]:
        wanted = f"x_{name}", f"y_{name}"
        if not set(wanted) <= set(keys):
            found = ", ".join(keys) or "none"
            message = f"{path}: expected the arrays {' and '.join(wanted)}, found {found}"
            raise InputError(message, option="path")
        try:
            with np.load(path) as archive:
                images, labels = (archive[key] for key in wanted)
            return Split(as_pixels(images, layout), labels), depth_notices(images)
        except (ValueError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{path}: {', '.join(wanted)}: {error}", option="path") from error

    train = (lambda: read("train")[0]) if "x_train" in keys else None
    if train and "x_test" not in keys:  # Such an archive can still serve as data.train.
        return Dataset(lambda: read("test")[0], train)
    test, notices = read("test")
    return Dataset(lambda: test, train, notices=notices)
