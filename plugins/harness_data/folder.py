"""Images in one folder per class."""

from functools import partial
from pathlib import Path
from typing import Literal

from harness import Dataset, ExistingPath, InputError, Split
from harness_data.image_files import ImageFiles, is_image

TEST_FOLDERS = ("test", "val", "valid", "validation")


def folder(
    *,
    path: ExistingPath,
    channels: Literal[1, 3] | None = None,
) -> Dataset:
    """Image files as CLASS/*, or as train/CLASS/* and test/CLASS/*."""
    parts = {each.name.lower(): each for each in _subfolders(path)}
    test = next((parts[name] for name in TEST_FOLDERS if name in parts), None)
    train = parts.get("train")
    if not any(each and _subfolders(each) for each in (test, train)):
        test, train = path, None
    names = sorted({each.name for top in (test, train) if top for each in _subfolders(top)})
    numbered = all(name.isdecimal() for name in names)
    labels = {name: int(name) if numbered else place for place, name in enumerate(names)}

    def split(top: Path | None) -> Split:
        if top is None:
            raise InputError(f"{path} has a train folder and no test folder", option="path")
        files = [
            (file, labels[each.name])
            for each in _subfolders(top)
            for file in sorted(each.rglob("*"))
            if is_image(file) and not file.parent.name.startswith(".")
        ]
        if not files:
            raise InputError(f"expected images as CLASS/* in {top}, found none", option="path")
        paths, numbers = zip(*files, strict=True)
        return Split(ImageFiles(paths, channels), numbers)

    return Dataset(
        test=partial(split, test),
        train=partial(split, train) if train else None,
        class_names=None if numbered else tuple(names),
        labelled_by_name=not numbered,
    )


def _subfolders(path: Path) -> list[Path]:
    if not path.is_dir():
        raise InputError(f"expected a folder, found the file {path}", option="path")
    visible = (each for each in path.iterdir() if not each.name.startswith((".", "__")))
    return sorted(each for each in visible if each.is_dir())
