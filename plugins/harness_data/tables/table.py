"""Cuts a label file into a header and rows, whatever its separator, titles and comments."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from harness import InputError, unknown
from harness_data.image_files import SUFFIXES, is_image
from harness_data.tables.headers import LABEL_HEADERS, PATH_HEADERS, matching
from harness_data.tables.listed_images import ListedImages

SPACE = " "
# Spaces again, where an image's name has none, so that it may follow other cells.
EVERY_SPACE = "every space"
SEPARATORS = (",", ";", "\t", "|", SPACE, EVERY_SPACE)
ROWS_SEARCHED = 50
IMAGE_ENDING = "|".join(map(re.escape, sorted(SUFFIXES)))
SPACED_CELL = re.compile(
    rf"""^(?!\d+\s+\S+$) ([^"#\s][^"]*?(?:{IMAGE_ENDING})) (?=\s|$)  # A name with spaces.
    | "([^"]*)"
    | (\S+)""",
    re.IGNORECASE | re.VERBOSE,
)
SPACED_CELLS = {SPACE: SPACED_CELL, EVERY_SPACE: re.compile(r'"([^"]*)"|(\S+)')}


@dataclass(frozen=True)
class Row:
    line: int
    cells: tuple[str, ...]

    def __getitem__(self, place: int) -> str:
        return self.cells[place] if place < len(self.cells) else ""

    @property
    def is_comment(self) -> bool:
        return self[0].startswith("#") and not re.fullmatch(r"#(N/A|[A-Z/0]+[!?])", self[0])


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    header: tuple[str, ...]
    rows: list[Row]

    @property
    def width(self) -> int:
        return len(self.header) or max(len(row.cells) for row in self.rows)

    def column(self, place: int) -> list[str]:
        return [row[place] for row in self.rows]

    def name(self, place: int) -> str:
        """What to write in a suite to choose this column."""
        return (self.header[place] if self.header else "") or str(place + 1)

    def place(self, chosen: str, option: str) -> int:
        """The column with that name, or else at that position, counting from 1."""
        exact = [place for place, name in enumerate(self.header) if name == chosen]
        places = exact or matching(self.header, (), chosen)
        if len(places) == 1:
            return places[0]
        if not places and chosen.isdecimal() and 1 <= int(chosen) <= self.width:
            return int(chosen) - 1
        problem = unknown("column", chosen, self.header) if self.header else "there is no header."
        if places:
            problem = f"several columns are called '{chosen}'."
        message = f"{self.path}: {problem} Positions count from 1 to {self.width}"
        raise InputError(message, option=option)

    def error(self, row: Row, problem: object) -> InputError:
        return InputError(f"{self.path}:{row.line}: {problem}", option="path")


def read_table(path: Path, images: ListedImages, chosen: tuple[str | None, str | None]) -> Table:
    """The right separator is the one that sets an image's name apart, or else a known header.

    `chosen` are the names that the user gave for the columns of paths and of labels.
    """

    def known(row: Row) -> int:
        kinds = zip((PATH_HEADERS, LABEL_HEADERS), chosen, strict=True)
        return sum(bool(matching(row.cells, usual, name)) for usual, name in kinds)

    def named_as_image(cell: str) -> bool:
        return is_image(Path(cell))

    def has_file(cell: str) -> bool:
        return named_as_image(cell) and images.exists(cell)

    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        heads = {each: list(islice(_rows(lines, each), ROWS_SEARCHED)) for each in SEPARATORS}
        # From the best evidence to the worst. The last ones lead to a message about a missing file.
        tests = [(has_file, 2), (images.exists, 2), (images.exists, 1), (named_as_image, 2)]
        starts = (
            (separator, _start(head, separator, names_image, width, known))
            for names_image, width in tests
            for separator, head in heads.items()
        )
        headers = (
            (separator, (row.cells, place + 1))
            for least in (2, 1)
            for separator, head in heads.items()
            for place, row in enumerate(head)
            if len(row.cells) > 1 and known(row) >= least and (least == 2 or not row.is_comment)
        )
        for separator, start in (each for search in (starts, headers) for each in search):
            if start:
                header, first = start
                rows = list(_rows(lines, separator))[first:]
                _refuse_open_quotes(path, lines, rows)
                between = SPACE if separator in SPACED_CELLS else separator
                return Table(path, between, header, [row for row in rows if row.cells != header])
    except (OSError, UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: expected CSV in UTF-8: {error}", option="path") from error
    raise InputError(
        f"{path}:1: expected the columns path and label, or rows that name images, "
        f"found {lines[0] if lines else ''!r:.80}. Name your columns in path_column and "
        "label_column, and the images' folder in root",
        option="path",
    )


def _start(
    head: list[Row],
    separator: str,
    names_image: Callable[[str], bool],
    least_width: int,
    known: Callable[[Row], int],
) -> tuple[tuple[str, ...], int] | None:
    """The header, if there is one, and the place of the first row after it."""
    naming = (
        place
        for place, row in enumerate(head)
        if len(row.cells) >= least_width and not row.is_comment and any(map(names_image, row.cells))
    )
    if (first := next(naming, None)) is None:
        return None
    width = len(head[first].cells)
    above = [
        (place, row)
        for place, row in enumerate(head[:first])
        if len(row.cells) >= min(width, 2)
        and (not row.is_comment or (known(row) == 2 and _is_header(row, separator, width)))
    ]
    if not above:
        return (), 0 if width == 1 else _after_titles(head[:first])
    place, row = max(above, key=lambda each: (known(each[1]), each[0]))
    recurs = any(
        cell == below[at] for at, cell in enumerate(row.cells) for below in head[first:] if cell
    )
    if known(row) or not (width == 1 or recurs or any(_is_data(each) for _, each in above)):
        return row.cells, place + 1
    return (), above[0][0]  # Rows whose images are missing, which must not pass for titles.


def _after_titles(above: list[Row]) -> int:
    """A lone image's name is no title, but a row that lacks its label."""
    return next((place for place, row in enumerate(above) if _is_data(row)), len(above))


def _is_data(row: Row) -> bool:
    if row.cells == tuple(map(str, range(len(row.cells)))):  # The header that pandas makes up.
        return False
    numbers = len(row.cells) > 1 and any(cell.isdecimal() for cell in row.cells)
    return numbers or any(is_image(Path(cell)) for cell in row.cells)


def _is_header(comment: Row, separator: str, width: int) -> bool:
    """Between spaces any sentence has cells, so it must also fit the rows."""
    words = all(re.fullmatch(r"#?[\w-]+", cell) for cell in comment.cells)
    return separator not in SPACED_CELLS or (words and len(comment.cells) == width)


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    """Those that are not blank, without their blank cells at the end."""
    pattern = SPACED_CELLS.get(separator)
    for line, cells in _spaced(lines, pattern) if pattern else _separated(lines, separator):
        stripped = [cell.strip() for cell in cells]
        while stripped and not stripped[-1]:
            stripped.pop()
        if stripped:
            yield Row(line, tuple(stripped))


def _spaced(lines: list[str], cell: re.Pattern[str]) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(lines, 1):
        text = re.sub(r"^#\s+", "#", line.strip())
        yield number, ["".join(groups) for groups in cell.findall(text)]


def _separated(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        yield line, cells
        line = reader.line_num + 1


def _refuse_open_quotes(path: Path, lines: list[str], rows: list[Row]) -> None:
    """A quote that is never closed makes one cell of all the rows after it."""
    tail = [line for line in lines[rows[-1].line - 1 :] if line.strip()] if rows else []
    if len(tail) > 1 and sum(line.count('"') for line in tail) % 2:
        raise InputError(f"{path}:{rows[-1].line}: a quote is never closed", option="path")
