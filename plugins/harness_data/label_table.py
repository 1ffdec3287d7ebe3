"""Image files listed in a table with their labels."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from harness import Dataset, ExistingPath, InputError
from harness_data.image_files import is_image
from harness_data.labelled_files import labelled_files
from harness_data.split_choice import Wanted, choose_splits, counted
from harness_data.tables.columns import path_place, read_labels
from harness_data.tables.labels import (
    ONE_CLASS,
    cells_with_several_labels,
    cells_with_thousands,
    class_name,
    refuse_mixed_labels,
)
from harness_data.tables.listed_images import ListedImages
from harness_data.tables.split_column import row_splits
from harness_data.tables.table import Row, Table, read_table

NO_SPLIT = "test"


@dataclass(frozen=True)
class _Entry:
    row: Row
    image: str
    label: str
    split: str


def label_table(
    *,
    path: ExistingPath,
    root: ExistingPath | None = None,
    path_column: str | int | None = None,
    label_column: str | int | None = None,
    split_column: str | int | Literal[False] | None = None,
    split: Wanted | int = None,
    whole_labels: bool = False,
    channels: Literal[1, 3] | None = None,
) -> Dataset:
    """A table or list of images and labels, and optionally of splits.

    Columns are chosen by name, or by position from 1. Without a header, the image comes first and
    its label second. Images are in `root`, or beside the table. `split` names the rows to attack.
    `whole_labels` takes a cell for one class even where it reads like a list of several.
    """
    images = ListedImages(path, root)
    chosen_paths, chosen_labels = _text(path_column), _text(label_column)
    table = read_table(path, images, (chosen_paths, chosen_labels))
    if not table.rows:
        raise InputError(f"{path} lists no images", option="path")
    paths = path_place(table, chosen_paths, images)
    table, notices = _without_comments(table, paths, images)
    labels = read_labels(table, paths, chosen_labels)
    wanted = str(split) if isinstance(split, int) else split
    splits, passed_over = row_splits(
        table,
        False if split_column is False else _text(split_column),
        taken=(paths, *labels.places),
        any_name=bool(wanted),
    )
    if wanted and splits is None:
        message = f"{path} has no column of splits. Name it in split_column, or leave out split"
        raise InputError(message, option="split")
    names = splits or [NO_SPLIT] * len(table.rows)
    choice = choose_splits(Counter(names), wanted, "row")
    entries = list(map(_Entry, table.rows, table.column(paths), labels.cells, names))
    used = [entry for entry in entries if entry.split in (*choice.test, *choice.train)]
    if not (whole_labels or labels.order):
        _refuse_lists(table, used)
    files, guesses = _files(table, used, images, has_splits=splits is not None)
    # Rows that are left out still count towards the classes, so that no label shifts.
    classes = {name for cell in set(labels.cells) if (name := class_name(cell)) is not None}
    refuse_mixed_labels(path, classes)
    repeats = _repeats(table, used, files)
    by_split = defaultdict(list)
    for entry, file in zip(used, files, strict=True):
        by_split[entry.split].append(file)
    order = [class_name(name) or name for name in labels.order] or sorted(classes)
    notices += [*labels.notices, *passed_over, *guesses, *repeats]
    return labelled_files(by_split, choice, order, channels, notices)


def _text(column: str | int | None) -> str | None:
    return None if column is None else str(column)


def _without_comments(table: Table, paths: int, images: ListedImages) -> tuple[Table, list[str]]:
    """A row that starts with # is no comment if it names an image that exists."""
    rows = [row for row in table.rows if not row.is_comment or images.exists(row[paths])]
    if not rows:
        raise InputError(f"{table.path} lists no images", option="path")
    kept = set(rows)
    hidden = sum(is_image(Path(row[paths])) for row in table.rows if row not in kept)
    notice = (
        f"Left out {counted(hidden, 'row')} of {table.path.name} marked as a comment. "
        "To use a row, remove the # at its start."
    )
    return replace(table, rows=rows), [notice] if hidden else []


def _refuse_lists(table: Table, entries: list[_Entry]) -> None:
    cells = {entry.label for entry in entries}
    lists, thousands = cells_with_several_labels(cells), cells_with_thousands(cells)
    for entry in entries:
        if entry.label in thousands:
            raise table.error(
                entry.row,
                f"{entry.label!r} has a thousands separator, or the table is multi-label. "
                "Write one class number, in digits alone",
            )
        if entry.label in lists:
            raise table.error(
                entry.row,
                f"{entry.label!r:.80} lists several labels, so the table is multi-label. "
                f"{ONE_CLASS}. If that is the name of one class, add `whole_labels: true`"
                + ("" if table.header else "; if only its start is, add `label_column: 2`"),
            )


def _files(
    table: Table, entries: list[_Entry], images: ListedImages, *, has_splits: bool
) -> tuple[list[tuple[Path, str]], list[str]]:
    """Each entry's image and class, and notices of folders that were guessed."""
    folders: dict[str, Path] = {}
    files, notices = [], []
    for entry in entries:
        try:
            if entry.split not in folders:
                usual = entry.split if has_splits else ""
                folders[entry.split], guesses = images.folder_of(entry.image, usual)
                notices += guesses
            file = images.file(folders[entry.split], entry.image)
        except InputError as error:
            raise table.error(entry.row, error) from None
        if (name := class_name(entry.label)) is None:
            advice = f". If '{entry.split}' has no labels, name another in split" * has_splits
            raise table.error(entry.row, f"expected a class, found {entry.label!r}{advice}")
        files.append((file, name))
    return files, list(dict.fromkeys(notices))


def _repeats(table: Table, entries: list[_Entry], files: list[tuple[Path, str]]) -> list[str]:
    """Refuses an image with two labels, and gives notice of one that is only listed twice."""
    seen: dict[Path, tuple[Row, str]] = {}
    for entry, (file, name) in zip(entries, files, strict=True):
        earlier, earlier_name = seen.setdefault(file, (entry.row, name))
        if earlier_name != name:
            raise table.error(
                entry.row,
                f"'{entry.image}' has the label {name} here and {earlier_name} on line "
                f"{earlier.line}, so the table is multi-label. {ONE_CLASS}",
            )
    if len(seen) == len(files):
        return []
    return [
        f"{table.path.name} lists an image again in {counted(len(files) - len(seen), 'row')}. "
        "Each row counts as an image of its own: remove the repeats to count each once."
    ]
