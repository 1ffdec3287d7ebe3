"""A dataset of image files whose classes are given as text."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from harness import Dataset, InputError, Split
from harness_data.image_files import ImageFiles

TEST_NAMES = ("test", "testing", "val", "valid", "validation")
TRAIN_NAMES = ("train", "training")
Files = Sequence[tuple[Path, str]]


def labelled_files(
    splits: Mapping[str, Files], channels: int | None, more_classes: Sequence[str] = ()
) -> Dataset:
    """Classes named by numbers keep those numbers. Other names are numbered in sorted order."""
    names = sorted({name for files in splits.values() for _, name in files} | set(more_classes))
    numbered = all(name.isdecimal() for name in names)
    labels = {name: int(name) if numbered else place for place, name in enumerate(names)}

    def split(files: Files) -> Split:
        if not files:
            raise InputError("found training images and no test images", option="path")
        paths, classes = zip(*files, strict=True)
        return Split(ImageFiles(paths, channels), [labels[name] for name in classes])

    test, train = (
        next((splits[name] for name in aliases if splits.get(name)), [])
        for aliases in (TEST_NAMES, TRAIN_NAMES)
    )
    return Dataset(
        test=partial(split, test),
        train=partial(split, train) if train else None,
        class_names=None if numbered else tuple(names),
        labelled_by_name=not numbered,
    )
