"""A dataset of image files whose classes are given as text."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from harness import Dataset, InputError, Split
from harness_data.image_files import ImageFiles
from harness_data.split_choice import SplitChoice

Files = Sequence[tuple[Path, str]]


def labelled_files(
    splits: Mapping[str, Files],
    choice: SplitChoice,
    names: Sequence[str],
    channels: int | None,
    notices: Sequence[str],
) -> Dataset:
    """Classes named by numbers keep those numbers. Other `names` are numbered in their order."""
    numbered = all(name.isdecimal() for name in names)
    labels = {name: int(name) if numbered else place for place, name in enumerate(names)}

    def split(chosen: tuple[str, ...]) -> Split:
        if not chosen:
            raise InputError(
                "found training images and no test images. "
                f"To attack these, add `split: {choice.train[0]}`",
                option="path",
            )
        paths, classes = zip(*(file for name in chosen for file in splits[name]), strict=True)
        return Split(ImageFiles(paths, channels), [labels[name] for name in classes])

    return Dataset(
        test=partial(split, choice.test),
        train=partial(split, choice.train) if choice.train else None,
        class_names=None if numbered else tuple(names),
        labelled_by_name=not numbered,
        labelled_by_number=numbered,
        notices=(*choice.notices, *notices),
    )
