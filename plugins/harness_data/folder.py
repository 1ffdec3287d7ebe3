"""Images in one folder per class."""

import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal

from harness import Dataset, ExistingPath, InputError, unknown
from harness_data.image_files import is_image
from harness_data.labelled_files import Files, labelled_files
from harness_data.split_choice import (
    SPLIT_NAMES,
    SplitChoice,
    Wanted,
    choose_splits,
    counted,
    wanted_names,
)

NAMES_OF_NO_CLASS = {"images", "unknown", "unlabeled", "unlabelled"}
TABLE_ADVICE = "If a file lists their labels, give that as the path, with `use: csv`"


def folder(
    *, path: ExistingPath, split: Wanted = None, channels: Literal[1, 3] | None = None
) -> Dataset:
    """Image files as CLASS/*, or as train/CLASS/* and test/CLASS/*.

    `split` names the folder or folders to attack, in place of test.
    """
    if not path.is_dir():
        raise InputError(f"expected a folder, found the file {path}", option="path")
    tops = _split_folders(path, wanted_names(split))
    splits = {name: _files(top) for name, top in tops.items()}
    if not any(splits.values()):
        raise InputError(f"expected images as CLASS/* in {path}, found none", option="path")
    choice = choose_splits({name: len(files) for name, files in splits.items()}, split, "image")
    _refuse_unlabelled(tops, choice)
    labelled = [top for name, top in tops.items() if name in choice.test or _has_classes(top)]
    classes = {_class_name(each) for top in labelled or tops.values() for each in _subfolders(top)}
    return labelled_files(splits, choice, sorted(classes), channels, [*_left_out(path, tops)])


def _split_folders(path: Path, wanted: tuple[str, ...]) -> dict[str, Path]:
    # A class may itself be called "train": a split is a folder that holds more folders.
    nested = {each.name.lower(): each for each in _subfolders(path) if _subfolders(each)}
    for name in wanted:
        if name not in nested:
            message = f"{unknown('split', name, nested)} A split is a folder of class folders"
            raise InputError(message, option="split")
    if tops := {name: top for name, top in nested.items() if name in (*SPLIT_NAMES, *wanted)}:
        return tops
    _refuse_unknown_splits(path)
    return {"test": path}


def _refuse_unknown_splits(path: Path) -> None:
    """Folders that all hold the same folders, or all have a split's name, are not classes."""
    tops = _subfolders(path)
    inner = [{each.name for each in _subfolders(top)} for top in tops]
    if inner and len(shared := set.intersection(*inner)) > 1:
        raise InputError(
            f"every folder in {path} holds {', '.join(sorted(shared)[:3])}, which look like the "
            f"classes. Choose the folder to attack, as in `split: {tops[0].name}`",
            option="path",
        )
    if len(tops) > 1 and all(top.name.lower() in SPLIT_NAMES for top in tops):
        names = " and ".join(top.name for top in tops)
        message = f"the images in {names} are in no class folders. {TABLE_ADVICE}"
        raise InputError(message, option="path")


def _has_classes(top: Path) -> bool:
    return not {each.name.lower() for each in _subfolders(top)} <= NAMES_OF_NO_CLASS


def _refuse_unlabelled(tops: Mapping[str, Path], choice: SplitChoice) -> None:
    labelled = [name for name, top in tops.items() if _has_classes(top)]
    for name in choice.test:
        if labelled and name not in labelled:
            raise InputError(
                f"the images in {tops[name]} are in no class folders. {TABLE_ADVICE}. "
                f"Or choose another split, as in `split: {labelled[-1]}`",
                option="path",
            )


def _left_out(path: Path, tops: Mapping[str, Path]) -> Iterator[str]:
    """Notices of the images that belong to no split, or to no class."""
    used = list(tops.values())
    others = [] if path in used else [each for each in _subfolders(path) if each not in used]
    for other in others:
        if files := _files(other):
            yield (
                f"Left out {counted(len(files), 'image')} in the folder '{other.name}'. "
                f"To attack that folder, set data.split to '{other.name}'."
            )
    for top in dict.fromkeys([path, *used, *others]):
        if loose := sum(map(is_image, top.iterdir())):
            where = "the data's folder" if top == path else f"the folder '{top.name}'"
            yield (
                f"Left out {counted(loose, 'image')} lying directly in {where}. "
                "To be used, an image must be in a folder named after its class."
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
