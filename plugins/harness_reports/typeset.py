"""The tables as LaTeX and as Markdown. Every name stays text in both."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import PositiveInt

from harness import Results, Section, Table
from harness.reporting import Board, Score, by_recipe, leaderboards, percent
from harness_reports.cells import numeric_columns, text_rows
from harness_reports.paper_table import Cell, paper_tables

Columns = Literal["budgets", "attacks"]

LATEX_SPELLINGS = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    # Braces keep these from joining a neighbour, or from being read as options of a line break.
    **{sign: f"{{{sign}}}" for sign in "[]*-`'"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    **{"†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}"},
    **{"°": r"$^\circ$", "…": r"\ldots{}", "±": r"$\pm$"},
    **{"∞": r"$\infty$", "×": r"$\times$", "−": "$-$", "–": "--", "’": "'", "\n": " ", "\r": " "},
}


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
    _write(folder / "tables.tex", ["% Needs \\usepackage{booktabs}.", *map(_latex_table, tables)])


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
    for board in leaderboards(results := by_recipe(results), budgets):
        if columns == "attacks":
            yield from paper_tables(results, board)
        else:
            yield _board_table(board, results.record["data"]["samples"])
    yield from (block for each in sections for block in each.all_blocks if isinstance(block, Table))


def _board_table(board: Board, count: int) -> Table:
    """Cautions go in the caption, to keep the table as narrow as a page."""
    clean = ["clean", *["rejected"] * board.rejects]
    # With proofs, each budget has a column for either end.
    ends = ["\nproved", *["\nattacked"] * board.attacked] if board.proved else [""] * board.attacked
    lines, cautions = [], defaultdict(list)
    for each in board.rows:
        shares = [each.clean, percent(each.clean_rejected)][: len(clean)]
        figures = [text.replace("%", "") for s in each.columns for text in _cells(board, s)]
        lines.append([each.model + " †" * bool(each.cautions), *_unitless(shares), *figures])
        for code in each.cautions:
            cautions[code].append(each.model)
    headings = [heading + end for heading in board.headings for end in ends]
    rows = pd.DataFrame(lines, columns=["model", *clean, *headings])
    notes = [f"† {code}: {', '.join(models)}." for code, models in cautions.items()]
    title = " ".join([*filter(None, _caption(board, count)), *notes])
    return Table(title, rows)


def _unitless(shares: list[str]) -> list[Cell]:
    return [Cell(each.replace("%", "")) for each in shares]


def _cells(board: Board, score: Score) -> Iterator[str]:
    if board.proved:
        yield score.floor_text + score.floor_mark
    if board.attacked:
        yield f"{score.text} ({score.interval})".removesuffix(" ()") + score.mark


def _caption(board: Board, count: int) -> Iterator[str]:
    yield f"{board.title}."
    if not board.proved:
        yield f"In %, with 95% intervals on {count:,} images."
    elif board.attacked:
        yield f"In % of {count:,} images: at least the proved figure, and at most the attacked one,"
        yield "whose 95% sampling interval is in brackets."
    else:
        yield f"In % of {count:,} images: at least the proved figure."
    yield board.seeds_note
    yield board.statistical_note
    yield from (f"No proof: {why}." for why in board.unproved)


def _write(path: Path, parts: list[str]) -> None:
    path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def _body(table: Table, spelt: Callable[[Cell], str], between: str) -> list[str]:
    return [
        between.join(
            spelt(value if isinstance(value, Cell) else Cell(text))
            for value, text in zip(*row, strict=True)
        )
        for row in text_rows(table)
    ]


def _flush_right(table: Table) -> list[bool]:
    return [
        numeric or any(isinstance(value, Cell) for value in column[:1])
        for numeric, column in zip(numeric_columns(table), table.rows.to_numpy().T, strict=True)
    ]


def _latex_table(table: Table) -> str:
    headings = " & ".join(_latex_heading(str(name)) for name in table.rows.columns)
    head, *body = (rf"{line} \\" for line in (headings, *_body(table, _latex_cell, " & ")))
    columns = "".join("r" if right else "l" for right in _flush_right(table))
    return "\n".join(
        [
            r"\begin{table}\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_latex_text(table.title)}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    )


def _latex_heading(text: str) -> str:
    lines = r"\\".join(map(_latex_text, text.split("\n")))
    return rf"\shortstack[l]{{{lines}}}" if "\n" in text else lines


def _latex_cell(cell: Cell) -> str:
    """Marks hang out of the column, which keeps the digits aligned."""
    text = rf"\textbf{{{_latex_text(cell.text)}}}" if cell.bold else _latex_text(cell.text)
    return rf"{text}\rlap{{\textsuperscript{{{_latex_text(cell.marks)}}}}}" if cell.marks else text


def _latex_text(text: str) -> str:
    return re.sub(r"(?<=\w)\{-\}(?=\w)", "-", text.translate(str.maketrans(LATEX_SPELLINGS)))


def _markdown_table(table: Table) -> str:
    head = " | ".join(_markdown_text(str(name)) for name in table.rows.columns)
    body = _body(table, _markdown_cell, " | ")
    rule = " | ".join("--:" if right else ":--" for right in _flush_right(table))
    rows = "\n".join(f"| {line} |" for line in (head, rule, *body))
    return f"Table: {_markdown_text(table.title)}\n\n{rows}"


def _markdown_cell(cell: Cell) -> str:
    text = _markdown_text(cell.text)
    return (f"**{text}**" if cell.bold else text) + cell.marks


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|~$#]", r"\\\g<0>", " ".join(text.splitlines()))
