"""Image files listed in a CSV file with their labels."""

import csv
import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import Literal

from harness import Dataset, ExistingPath, InputError, unknown
from harness_data.image_files import is_image
from harness_data.labelled_files import TEST_NAMES, TRAIN_NAMES, labelled_files

PATH_HEADERS = ("path", "filename", "file", "filepath", "image", "imagepath")
LABEL_HEADERS = ("label", "class", "classid", "target", "category")
SPLITS = (*TRAIN_NAMES, *TEST_NAMES)

Row = tuple[int, list[str]]


def label_table(
    *,
    path: ExistingPath,
    root: ExistingPath | None = None,
    path_column: str | None = None,
    label_column: str | None = None,
    channels: Literal[1, 3] | None = None,
) -> Dataset:
    """A CSV file of image paths and labels, and optionally a column `split`.

    Paths are relative to `root`, or to the CSV file. Without a header, the path comes first.
    """
    wanted: list[tuple[str, ...]] = [
        (_plain(chosen),) if chosen else usual
        for chosen, usual in ((path_column, PATH_HEADERS), (label_column, LABEL_HEADERS))
    ]
    columns, rows = _columns_and_rows(path, wanted)
    splits = defaultdict(list)
    for line, cells in rows:
        file, label, *rest = (cells[place] if place < len(cells) else "" for place in columns)
        image = (root or path.parent) / file.replace("\\", "/")
        split = rest[0].lower() if rest else "test"
        if not image.is_file():
            raise InputError(f"{path}:{line}: the image {image} does not exist", option="path")
        if (name := _class_name(label)) is None:
            raise InputError(f"{path}:{line}: expected a class, found {label!r}", option="path")
        if split not in SPLITS:
            raise InputError(f"{path}:{line}: {unknown('split', split, SPLITS)}", option="path")
        splits[split].append((image, name))
    if not splits:
        raise InputError(f"{path} lists no images", option="path")
    _refuse_mixed_labels(path, {label for files in splits.values() for _, label in files})
    return labelled_files(splits, channels)


def _class_name(cell: str) -> str | None:
    """None for a blank, a spreadsheet's error, or a number that cannot be a class."""
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        missing = re.fullmatch(r"|-|N/?A|NULL|#.*[!?]|#N/A", cell, re.I)
        return None if missing else unicodedata.normalize("NFKC", cell)
    return str(int(number)) if number >= 0 and number.is_integer() else None


def _plain(header: str) -> str:
    return re.sub(r"[\W_]", "", header.lower())


def _columns_and_rows(path: Path, wanted: list[tuple[str, ...]]) -> tuple[list[int], list[Row]]:
    """The right separator is the one under which a header, or a first image and label, appears."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        tables = [_rows(lines, separator) for separator in ",;\t"]
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: expected CSV in UTF-8: {error}", option="path") from error
    for rows in tables:
        for place, (line, cells) in enumerate(rows[:20]):
            if len(cells) == 2 and place == 0 and is_image(Path(cells[0])):
                return [0, 1], rows
            headers = [_plain(cell) for cell in cells]
            found = [[i for i, each in enumerate(headers) if each in names] for names in wanted]
            if all(found) and any(len(places) > 1 for places in found):
                message = "several columns could be meant. Set path_column and label_column"
                raise InputError(f"{path}:{line}: {message}", option="path")
            if all(found):
                split = [headers.index("split")] if "split" in headers else []
                return [places[0] for places in found] + split, rows[place + 1 :]
    raise InputError(
        f"{path}:1: expected the columns {wanted[0][0]} and {wanted[1][0]}, found "
        f"{lines[0] if lines else ''!r:.80}. Name yours in path_column and label_column",
        option="path",
    )


def _rows(lines: list[str], separator: str) -> list[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(line, cells) for line, cells in rows if any(cells)]


def _refuse_mixed_labels(path: Path, labels: set[str]) -> None:
    """One stray spelling would become a class of its own and shift the others."""
    words = sorted(label for label in labels if not label.isdecimal())
    spellings = defaultdict(list)
    for word in words:
        spellings[word.casefold()].append(word)
    twins = next((each for each in spellings.values() if len(each) > 1 and len(each[0]) > 1), None)
    if twins:
        raise InputError(f"{path}: the labels {' and '.join(twins)} differ only in case")
    # Single characters beside digits are an alphabet, as in 0 to 9 and A to F.
    if 0 < len(words) < len(labels) / 2 and max(map(len, words)) > 1:
        raise InputError(f"{path}: the labels are class numbers, except {max(words, key=len)!r}")
