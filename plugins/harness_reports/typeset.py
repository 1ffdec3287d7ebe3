"""The tables as LaTeX and as Markdown. Every name stays text in both."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import PositiveInt

from harness import Results, Section, Table
from harness.reporting import (
    NO_STRONG_ATTACK,
    Board,
    Score,
    by_recipe,
    leaderboards,
    shortlist,
    some,
)
from harness_reports.cells import numeric_columns, text_rows
from harness_reports.latex_tables import NEEDS, latex_table
from harness_reports.marks import Cell, distrust, worst_case
from harness_reports.paper_table import paper_tables

Columns = Literal["budgets", "attacks"]


def latex(
    results: Results,
    sections: list[Section],
    folder: Path,
    *,
    columns: Columns = "budgets",
    budgets: PositiveInt = 3,
    every_table: bool = False,
) -> None:
    """tables.tex: the leaderboards for a paper, to be used with the package booktabs."""
    tables = _tables(results, sections if every_table else [], budgets, columns)
    _write(folder / "tables.tex", [NEEDS, *map(_latex_table, tables)])


def markdown(
    results: Results,
    sections: list[Section],
    folder: Path,
    *,
    columns: Columns = "budgets",
    budgets: PositiveInt = 5,
    every_table: bool = False,
) -> None:
    """tables.md: the leaderboards for a README or a pull request."""
    tables = _tables(results, sections if every_table else [], budgets, columns)
    _write(folder / "tables.md", list(map(_markdown_table, tables)))


def _tables(
    results: Results, sections: list[Section], budgets: int, columns: Columns
) -> Iterator[Table]:
    results = by_recipe(results)
    for board, left_out in map(shortlist, leaderboards(results, budgets)):
        if columns == "attacks":
            yield from paper_tables(results, board, left_out)
        else:
            yield _board_table(board, results.record["data"]["samples"], left_out)
    yield from (block for each in sections for block in each.all_blocks if isinstance(block, Table))


def _board_table(board: Board, count: int, left_out: str) -> Table:
    """Cautions go in the caption, to keep the table as narrow as a page."""
    clean = ["clean", *["rejected"] * board.rejects]
    # With proofs, each budget has a column for either end.
    ends = ["\nproved", *["\nattacked"] * board.attacked] if board.proved else [""] * board.attacked
    lines, cells, cautions = [], [], defaultdict(list)
    for each in board.rows:
        shares = [Cell.of(each.clean_accuracy, each.clean_sd), Cell.of(each.clean_rejected)]
        figures = [cell for score in each.columns for cell in _cells(board, score)]
        lines.append([each.model, *shares[: len(clean)], *figures])
        cells += figures
        for code in each.cautions:
            if code != NO_STRONG_ATTACK:
                cautions[code].append(each.model)
    headings = [heading + end for heading in board.headings for end in ends]
    rows = pd.DataFrame(lines, columns=["model", *clean, *headings])
    serious = [f"Serious finding {code}: {some(models)}." for code, models in cautions.items()]
    notes = *_caption(board, count), *distrust(cells), *serious, left_out
    return Table(" ".join(filter(None, notes)), rows)


def _cells(board: Board, score: Score) -> Iterator[Cell]:
    if board.proved:
        yield Cell(score.floor_text.replace("%", "") + score.floor_mark)
    if board.attacked:
        cell, interval = worst_case(score), score.interval.replace("%", "")
        yield replace(cell, text=f"{cell.text} ({interval})") if score.status == "ok" else cell


def _caption(board: Board, count: int) -> Iterator[str]:
    yield f"{board.title}."
    if not board.proved:
        yield f"In %, with 95% intervals on {count:,} images."
    elif board.attacked:
        yield f"In % of {count:,} images: at least the proved figure, and at most the attacked one,"
        yield "whose 95% sampling interval is in brackets."
    else:
        yield f"In % of {count:,} images: at least the proved figure."
    yield board.seeds_note if board.attacked else board.spread_note
    yield board.statistical_note
    yield from (f"No proof: {why}." for why in board.unproved)


def _write(path: Path, parts: list[str]) -> None:
    path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def _body(table: Table) -> list[list[Cell]]:
    return [
        [value if isinstance(value, Cell) else Cell(text) for value, text in zip(*row, strict=True)]
        for row in text_rows(table)
    ]


def _flush_right(table: Table) -> list[bool]:
    return [
        numeric or any(isinstance(value, Cell) for value in column[:1])
        for numeric, column in zip(numeric_columns(table), table.rows.to_numpy().T, strict=True)
    ]


def _latex_table(table: Table) -> str:
    headings = list(map(str, table.rows.columns))
    return latex_table(table.title, headings, _body(table), _flush_right(table))


def _markdown_table(table: Table) -> str:
    head = " | ".join(_markdown_text(str(name)) for name in table.rows.columns)
    body = [" | ".join(map(_markdown_cell, row)) for row in _body(table)]
    rule = " | ".join("--:" if right else ":--" for right in _flush_right(table))
    rows = "\n".join(f"| {line} |" for line in (head, rule, *body))
    return f"Table: {_markdown_text(table.title)}\n\n{rows}"


def _markdown_cell(cell: Cell) -> str:
    text = _markdown_text(cell.text)
    return (f"**{text}**" if cell.bold else text) + cell.marks


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|~$#]", r"\\\g<0>", " ".join(text.splitlines()))
