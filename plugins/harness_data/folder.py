"""Images in one folder per class."""

import unicodedata
from pathlib import Path
from typing import Literal

from harness import Dataset, ExistingPath, InputError
from harness_data.image_files import is_image
from harness_data.labelled_files import TEST_NAMES, TRAIN_NAMES, Files, labelled_files


def folder(*, path: ExistingPath, channels: Literal[1, 3] | None = None) -> Dataset:
    """Image files as CLASS/*, or as train/CLASS/* and test/CLASS/*."""
    if not path.is_dir():
        raise InputError(f"expected a folder, found the file {path}", option="path")
    # A class may itself be called "train": a split is a folder that holds more folders.
    tops = {
        each.name.lower(): each
        for each in _subfolders(path)
        if each.name.lower() in (*TRAIN_NAMES, *TEST_NAMES) and _subfolders(each)
    } or {"test": path}
    if path in tops.values():
        _refuse_unknown_splits(path)
    splits = {name: _files(top) for name, top in tops.items()}
    if not any(splits.values()):
        raise InputError(f"expected images as CLASS/* in {path}, found none", option="path")
    classes = [_class_name(each) for top in tops.values() for each in _subfolders(top)]
    return labelled_files(splits, channels, classes)


def _refuse_unknown_splits(path: Path) -> None:
    """Folders that all hold the same folders are splits or batches, not classes."""
    inner = [{each.name for each in _subfolders(top)} for top in _subfolders(path)]
    if inner and len(shared := set.intersection(*inner)) > 1:
        raise InputError(
            f"every folder in {path} holds {', '.join(sorted(shared)[:3])}, which look like the "
            "classes. Point at one of those folders, or name them train and test",
            option="path",
        )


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
