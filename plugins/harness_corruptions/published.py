"""Corrupted images from files laid out as CIFAR-10-C: the test set once for each severity."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness import Data, InputError, ProbeTask, describe
from harness_corruptions.names import SEVERITIES

LABELS = "labels"


def files_for(data: Data, folder: Path, corruptions: Iterable[str]) -> dict[str, Path]:
    """Each corruption's file, once it is clear that the folder is of these test images."""
    files = {name: folder / f"{name}.npy" for name in (LABELS, *corruptions)}
    if missing := [file.name for file in files.values() if not file.is_file()]:
        raise _refusal(
            f"expected the folder of CIFAR-10-C, but {folder} lacks {', '.join(missing)}"
        )
    labels = _mapped(files.pop(LABELS))
    _require_same_labels(data, labels)
    for file in files.values():
        _require_same_shape(data, _mapped(file), len(labels), file.name)
    return files


def published_images(task: ProbeTask, file: Path) -> NDArray[np.uint8]:
    """The chunk at each severity, as 8-bit NCHW, resized as the suite's own images are."""
    images = _mapped(file)
    by_severity = images.reshape(len(SEVERITIES), -1, *images.shape[1:])
    chosen = np.array(by_severity[:, task.indices]).transpose(0, 1, 4, 2, 3)
    if resize := task.data.resize:
        return np.array([[resize(image) for image in each] for each in chosen])
    return chosen


def _require_same_labels(data: Data, labels: NDArray[Any]) -> None:
    count, test = labels.size // len(SEVERITIES), data.test
    if labels.ndim != 1 or not np.array_equal(labels, np.tile(labels[:count], len(SEVERITIES))):
        raise _refusal(f"expected {LABELS}.npy to hold the test labels five times over")
    if test.rows.max() >= count:
        raise _refusal(
            f"the files are of {count:,} test images, and the data has {test.rows.max() + 1:,}"
        )
    theirs, ours = labels[test.rows], test.labels
    if len(test) < test.images.shape[0]:  # A suite that keeps some classes may number them anew.
        _, first, places = np.unique(ours, return_index=True, return_inverse=True)
        ours = theirs[first][places] if len(set(theirs[first])) == len(first) else ours
    if len(wrong := np.flatnonzero(theirs != ours)):
        raise _refusal(
            f"{LABELS}.npy differs from the data on {len(wrong):,} of {len(test):,} labels, first "
            f"at image {test.rows[wrong[0]]}. Images are paired by position, so the data must be "
            "the test set that the files were made from, in its original order"
        )


def _require_same_shape(data: Data, images: NDArray[Any], count: int, name: str) -> None:
    channels, *sides = data.shape
    expected = (count, *(images.shape[1:3] if data.resize else sides), channels)
    if images.shape != expected or images.ndim != 4 or images.dtype != np.uint8:
        raise _refusal(
            f"expected {name} to hold uint8 images of shape {expected} for this data, "
            f"found {images.dtype} of shape {images.shape}"
        )


def _mapped(file: Path) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(file, "r")
    except (OSError, ValueError) as error:
        raise _refusal(f"{file} is not a whole NumPy array: {describe(error)}") from None


def _refusal(message: str) -> InputError:
    return InputError(message, option="folder")
