"""The split that each row of a table belongs to."""

from collections.abc import Collection
from typing import Literal

from harness import InputError, unknown
from harness_data.split_choice import SPLIT_NAMES, TEST_NAMES, TRAIN_NAMES
from harness_data.tables.headers import plain
from harness_data.tables.labels import number_in
from harness_data.tables.table import Table

SPLIT_HEADERS = ("set", "subset", "partition", "phase", "usage", "dataset", "imageset", "traintest")
# Such a column says that a split could be made, and not which.
FOLD_HEADERS = ("fold", "folds", "kfold", "cvfold", "foldid")
TRUTHS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
IGNORE = "If the column is no split, add `split_column: false`"


def has_split_header(header: str) -> bool:
    name = plain(header)
    return name in SPLIT_HEADERS or "split" in name or _flagged_split(header) is not None


def _flagged_split(header: str) -> str | None:
    """The split that a 1 stands for, under a header such as is_training_image."""
    name = plain(header).removeprefix("is").removesuffix("image").removesuffix("set")
    return name if name in SPLIT_NAMES else None


def row_splits(
    table: Table, chosen: str | Literal[False] | None, taken: Collection[int], *, any_name: bool
) -> tuple[list[str] | None, list[str]]:
    """Each row's split, if a column says so, and notices of columns that were passed over.

    `taken` are the columns of images and labels. `any_name` accepts splits with unusual names.
    """
    if chosen is False:
        return None, []
    others = [place for place in range(table.width) if place not in taken]
    place = table.place(chosen, "split_column") if chosen else _find(table, others)
    notices = [
        f"The column '{table.name(each)}' of {table.path.name} is not used to choose the images. "
        f"To use it, set data.split_column to '{table.name(each)}' and data.split to one of its "
        "values."
        for each in ([] if chosen else others)
        if (has_split_header(table.name(each)) or plain(table.name(each)) in FOLD_HEADERS)
        and (place is None or _values(table, each) != _values(table, place))
    ]
    if place is None:
        return None, notices
    splits = _values(table, place)
    for row, split in zip(table.rows, splits, strict=True):
        if not split:
            raise table.error(row, f"the column '{table.name(place)}' names no split. {IGNORE}")
        if split not in SPLIT_NAMES and not any_name:
            raise table.error(
                row,
                f"in the column '{table.name(place)}': {unknown('split', split, SPLIT_NAMES)} "
                f"Or name the rows to attack, as in `split: {split}`. {IGNORE}",
            )
    return splits, notices


def _find(table: Table, places: list[int]) -> int | None:
    """By its values or, failing that, by its header."""
    named = [place for place in places if has_split_header(table.name(place))]
    fitting = [place for place in places if _holds_splits(table, place, place in named)] or named
    if len({tuple(_values(table, place)) for place in fitting}) > 1:
        raise InputError(
            f"{table.path}: the columns {' and '.join(map(table.name, fitting))} could each be the "
            f"split. Choose one, as in `split_column: {table.name(fitting[0])}`, or none with "
            "`split_column: false`",
            option="path",
        )
    return fitting[0] if fitting else None


def _holds_splits(table: Table, place: int, named: bool) -> bool:
    values = set(_values(table, place))
    tests, trains = values & set(TEST_NAMES), values & set(TRAIN_NAMES)
    return bool(tests or trains) if named else bool(tests and (trains or values == tests))


def _values(table: Table, place: int) -> list[str]:
    values = [_spelling(cell) for cell in table.column(place)]
    flagged = _flagged_split(table.name(place))
    if flagged is None:
        return values
    other = "test" if flagged in TRAIN_NAMES else "train"
    meanings = {word: flagged if truth else other for word, truth in TRUTHS.items()}
    return [meanings.get(value, value) for value in values]


def _spelling(cell: str) -> str:
    number = number_in(cell)
    return str(int(number)) if number is not None and number.is_integer() else cell.lower()
