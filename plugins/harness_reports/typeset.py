"""The tables as LaTeX and as Markdown. Every name stays text in both."""

import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from pydantic import PositiveInt

from harness import Results, Section, Table
from harness.reporting import Board, leaderboards
from harness_reports.cells import numeric_columns, text_rows

LATEX_SPELLINGS = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    # Braces keep these from joining a neighbour, or from being read as options of a line break.
    **{sign: f"{{{sign}}}" for sign in "[]*-`'"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    "†": r"\dag{}",
    **{"∞": r"$\infty$", "×": r"$\times$", "−": "$-$", "–": "--", "’": "'", "\n": " ", "\r": " "},
}


def latex(
    results: Results,
    sections: list[Section],
    folder: Path,
    *,
    budgets: PositiveInt = 3,
    every_table: bool = False,
) -> None:
    """tables.tex: the leaderboards for a paper, to be used with the package booktabs."""
    tables = _tables(results, sections if every_table else [], budgets)
    _write(folder / "tables.tex", ["% Needs \\usepackage{booktabs}.", *map(_latex_table, tables)])


def markdown(
    results: Results,
    sections: list[Section],
    folder: Path,
    *,
    budgets: PositiveInt = 5,
    every_table: bool = False,
) -> None:
    """tables.md: the leaderboards for a README or a pull request."""
    tables = _tables(results, sections if every_table else [], budgets)
    _write(folder / "tables.md", list(map(_markdown_table, tables)))


def _tables(results: Results, sections: list[Section], budgets: int) -> list[Table]:
    count = results.record["data"]["samples"]
    return [
        *(_board_table(board, count) for board in leaderboards(results, budgets)),
        *(block for section in sections for block in section.blocks if isinstance(block, Table)),
    ]


def _board_table(board: Board, count: int) -> Table:
    """Cautions go in the caption, to keep the table as narrow as a page."""
    budgets = board.budgets if board.attacked else []
    lines, cautions = [], defaultdict(list)
    for each in board.rows:
        scores = [f"{s.text} ({s.interval})".removesuffix(" ()") + s.mark for s in each.scores]
        figures = [text.replace("%", "") for text in scores[: len(budgets)]]
        lines.append([each.model + " †" * bool(each.cautions), 100 * each.clean_accuracy, *figures])
        for code in each.cautions:
            cautions[code].append(each.model)
    rows = pd.DataFrame(lines, columns=["model", "clean", *(f"eps {eps}" for eps in budgets)])
    title = f"{board.title}. In %, with 95% intervals on {count:,} images."
    notes = [f" † {code}: {', '.join(models)}." for code, models in cautions.items()]
    return Table(title + "".join(notes), rows, {"clean": ".1f"})


def _write(path: Path, parts: list[str]) -> None:
    path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def _lines(table: Table, escaped: Callable[[str], str], between: str) -> list[str]:
    """The headings, then each row."""
    rows = [list(map(str, table.rows.columns)), *(texts for _, texts in text_rows(table))]
    return [between.join(map(escaped, texts)) for texts in rows]


def _latex_table(table: Table) -> str:
    head, *body = (rf"{line} \\" for line in _lines(table, _latex_text, " & "))
    columns = "".join("r" if numeric else "l" for numeric in numeric_columns(table))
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


def _latex_text(text: str) -> str:
    return re.sub(r"(?<=\w)\{-\}(?=\w)", "-", text.translate(str.maketrans(LATEX_SPELLINGS)))


def _markdown_table(table: Table) -> str:
    head, *body = _lines(table, _markdown_text, " | ")
    rule = " | ".join("--:" if numeric else ":--" for numeric in numeric_columns(table))
    rows = "\n".join(f"| {line} |" for line in (head, rule, *body))
    return f"Table: {_markdown_text(table.title)}\n\n{rows}"


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|~$#]", r"\\\g<0>", " ".join(text.splitlines()))
