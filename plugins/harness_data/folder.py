"""Images in one folder per class."""

import unicodedata
from pathlib import Path
from typing import Literal

from harness import Dataset, ExistingPath, InputError
from harness_data.image_files import is_image
from harness_data.labelled_files import TEST_NAMES, Files, labelled_files


def folder(*, path: ExistingPath, channels: Literal[1, 3] | None = None) -> Dataset:
    """Image files as CLASS/*, or as train/CLASS/* and test/CLASS/*."""
    if not path.is_dir():
        raise InputError(f"expected a folder, found the file {path}", option="path")
    # A class may itself be called "train": a split is a folder that holds more folders.
    tops = {
        each.name.lower(): each
        for each in _subfolders(path)
        if each.name.lower() in ("train", *TEST_NAMES) and _subfolders(each)
    } or {"test": path}
    splits = {name: _files(top) for name, top in tops.items()}
    if not any(splits.values()):
        raise InputError(f"expected images as CLASS/* in {path}, found none", option="path")
    classes = [_class_name(each) for top in tops.values() for each in _subfolders(top)]
    return labelled_files(splits, channels, classes)


def _class_name(folder: Path) -> str:
    return unicodedata.normalize("NFC", folder.name)  # macOS stores accents apart from letters.


def _files(top: Path) -> Files:
    return [
        (file, _class_name(each))
        for each in _subfolders(top)
        for file in sorted(each.rglob("*"), key=str)
        if is_image(file) and not file.parent.name.startswith(".")
    ]


def _subfolders(path: Path) -> list[Path]:
    visible = (each for each in path.iterdir() if not each.name.startswith((".", "__", "@")))
    return sorted(each for each in visible if each.is_dir())
