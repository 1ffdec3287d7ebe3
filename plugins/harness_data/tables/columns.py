"""Which column of a table names the images, and which say the class."""

import posixpath
from dataclasses import dataclass
from pathlib import Path

from harness import InputError
from harness_data.image_files import is_image
from harness_data.split_choice import SPLIT_NAMES
from harness_data.tables.headers import LABEL_HEADERS, PATH_HEADERS, Groups, matching, plain
from harness_data.tables.labels import ONE_CLASS, number_in
from harness_data.tables.listed_images import ListedImages
from harness_data.tables.split_column import has_split_header
from harness_data.tables.table import SPACE, Row, Table


@dataclass(frozen=True)
class Labels:
    """A cell for each row, the columns that gave them, and the classes if those have an order."""

    cells: list[str]
    places: tuple[int, ...]
    order: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()


def path_place(table: Table, chosen: str | None, images: ListedImages) -> int:
    if chosen:
        return table.place(chosen, "path_column")
    first = next((row for row in table.rows if not row.is_comment), table.rows[0])
    named = _usual(table, PATH_HEADERS, "path_column")
    if named is not None and images.exists(first[named]):
        return named
    files = [place for place, cell in enumerate(first.cells) if is_image(Path(cell))]
    existing = [place for place in files if images.exists(first[place])]
    if named is not None:  # An `id` may only count the rows, beside a column of files.
        return existing[0] if len(existing) == 1 and not is_image(Path(first[named])) else named
    if table.header and len(existing) > 1:
        raise _unclear(table, "path_column", existing)
    if existing or images.exists(first[0]):
        return existing[0] if existing else 0
    if table.header and len(files) != 1:
        raise _unclear(table, "path_column")
    return files[0] if files else 0


def read_labels(table: Table, paths: int, chosen: str | None) -> Labels:
    place = table.place(chosen, "label_column") if chosen else None
    if place is None:
        place = _usual(table, LABEL_HEADERS, "label_column")
    if place == paths:
        message = f"{table.path}: the column {table.name(paths)} holds the images, not the labels"
        raise InputError(message, option="label_column")
    if place is not None:
        last = table.header and place == table.width - 1
        return Labels(_to_the_end(table, place) if last else table.column(place), (place,))
    if table.width == 1:
        return _from_folders(table)
    return _under_other_names(table, paths) if table.header else _by_convention(table, paths)


def _usual(table: Table, usual: Groups, option: str) -> int | None:
    places = matching(table.header, usual)
    if len(places) > 1:
        raise _unclear(table, option, places)
    return places[0] if places else None


def _unclear(table: Table, option: str, places: list[int] | None = None) -> InputError:
    names = [table.name(place) for place in places or range(table.width)]
    what = option.removesuffix("_column")
    problem = "several columns could be meant" if places else f"found no column called {what}"
    options = "path_column and label_column"
    return InputError(
        f"{table.path}: {problem}: {', '.join(names[:20])}. Name the one with the {what}s in "
        f"{option} ({options} take a name, or a position from 1)",
        option="path",
    )


def _to_the_end(table: Table, place: int) -> list[str]:
    """Cells beyond the last column are more of the label: more words, or more labels."""
    glue = SPACE if table.separator == SPACE else ","
    return [glue.join(row.cells[place:]) for row in table.rows]


def _by_convention(table: Table, paths: int) -> Labels:
    if paths != 0:
        numbers = [number_in(cell) for cell in table.column(0)]
        counts_rows = any(numbers == [*range(start, start + len(numbers))] for start in (0, 1))
        if counts_rows and table.width == 3:
            place = 3 - paths  # Neither the count nor the images.
            notice = (
                f"The first column of {table.path.name} counts its rows, so the labels are taken "
                f"from column {table.name(place)}. Set data.label_column to confirm it."
            )
            return Labels(table.column(place), (place,), notices=(notice,))
        if table.width > 2 or counts_rows:
            raise _unclear(table, "label_column")
        return Labels(table.column(0), (0,))
    others = list(range(1, table.width))
    widths = {len(row.cells) for row in table.rows}
    flags = len(others) > 2 and len(widths) == 1 and _flag_columns(table, others) == others
    if flags and any(_set_in(row, others) != others for row in table.rows):
        return _one_hot(table, others)
    words = table.separator == SPACE and any(
        number_in(row[1]) is None and number_in(row[2]) is None and row[2] not in SPLIT_NAMES
        for row in table.rows
    )
    if words or 2 in widths:
        return Labels(_to_the_end(table, 1), tuple(others))
    return Labels(table.column(1), (1,))


def _under_other_names(table: Table, paths: int) -> Labels:
    others = [
        place
        for place, name in enumerate(table.header)
        if place != paths and plain(name) not in ("", "id", "index") and not has_split_header(name)
    ]
    if len(others) == 1 and matching(table.header, PATH_HEADERS):
        notice = (
            f"The labels are taken from '{table.name(others[0])}', the only other column of "
            f"{table.path.name}. Set data.label_column to confirm it."
        )
        return Labels(table.column(others[0]), tuple(others), notices=(notice,))
    flags = _flag_columns(table, others)
    if len(flags) > 1 and flags == others:
        return _one_hot(table, flags)
    if len(flags) > 1:
        _refuse_several_set(table, flags)
    numbered = [place for place in others if matching([_stem(table, place)], LABEL_HEADERS)]
    if len(numbered) > 1:
        names = ", ".join(map(table.name, numbered))
        raise InputError(
            f"{table.path}: the columns {names} make a multi-label table. {ONE_CLASS}: name one "
            "column in label_column",
            option="path",
        )
    raise _unclear(table, "label_column")


def _stem(table: Table, place: int) -> str:
    return table.header[place].rstrip("0123456789")


def _flag(cell: str) -> float | None:
    return {"": 0, "false": 0, "true": 1}.get(cell.lower(), number_in(cell))


def _flag_columns(table: Table, places: list[int]) -> list[int]:
    return [each for each in places if all(_flag(row[each]) in (-1, 0, 1) for row in table.rows)]


def _set_in(row: Row, flags: list[int]) -> list[int]:
    return [place for place in flags if _flag(row[place]) == 1]


def _refuse_several_set(table: Table, flags: list[int]) -> None:
    for row in table.rows:
        if len(places := _set_in(row, flags)) > 1:
            raise table.error(
                row,
                f"the columns {' and '.join(map(table.name, places[:3]))} are set together, so the "
                f"table is multi-label. {ONE_CLASS}: to judge one column, name it in label_column",
            )


def _one_hot(table: Table, flags: list[int]) -> Labels:
    _refuse_several_set(table, flags)
    names = {place: table.name(place) if table.header else str(place - 1) for place in flags}
    cells = ["".join(names[place] for place in _set_in(row, flags)) for row in table.rows]
    return Labels(cells, tuple(flags), order=tuple(names.values()))


def _from_folders(table: Table) -> Labels:
    """A list of paths alone, as CLASS/NAME."""
    folders = [posixpath.dirname(cell.replace("\\", "/")).strip("/") for cell in table.column(0)]
    if len(set(folders)) < 2:
        raise InputError(f"{table.path} lists images and no labels", option="path")
    shared = posixpath.commonpath(folders)
    notice = f"{table.path.name} has no labels, so each image's folder is taken for its class."
    return Labels([each.removeprefix(shared).strip("/") for each in folders], (), notices=(notice,))
