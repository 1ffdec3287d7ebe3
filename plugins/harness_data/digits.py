"""The 8×8 handwritten digits of Alpaydin and Kaynak, which come with scikit-learn."""

import importlib.metadata

import numpy as np

from harness import Dataset, Split

LEVELS = 16


def digits() -> Dataset:
    """1,797 embedded 8×8 digits, of which every third is a test image."""
    # Read from its file: importing scikit-learn would take longer than a cached run.
    package = importlib.metadata.distribution("scikit-learn")
    rows = np.loadtxt(
        str(package.locate_file("sklearn/datasets/data/digits.csv.gz")),
        delimiter=",",
        encoding="ascii",
    )
    images = (rows[:, :-1] * 255 / LEVELS).round().astype(np.uint8).reshape(-1, 1, 8, 8)
    labels, is_test = rows[:, -1], np.arange(len(rows)) % 3 == 0
    return Dataset(
        test=lambda: Split(images[is_test], labels[is_test]),
        train=lambda: Split(images[~is_test], labels[~is_test]),
        class_names=tuple("0123456789"),
    )
