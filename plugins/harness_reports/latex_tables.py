"""A table as LaTeX, in which every name stays text and which fits the line."""

import re
from collections.abc import Sequence
from dataclasses import replace

from harness_reports.marks import Cell

SPELLINGS = {
    **{sign: f"\\{sign}" for sign in "#$%&_{}"},
    # Braces keep these from joining a neighbour, or from being read as options of a line break.
    **{sign: f"{{{sign}}}" for sign in "[]*-`'"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"},
    **{"†": r"\dag{}", "‡": r"\ddag{}", "§": r"\S{}"},
    **{"°": r"$^\circ$", "…": r"\ldots{}", "±": r"$\pm$"},
    **{"∞": r"$\infty$", "×": r"$\times$", "−": "$-$", "–": "--", "’": "'", "\n": " ", "\r": " "},
}
# What a line of an article holds in this type, and the fewest letters to which a name is wrapped.
LINE, NARROWEST = 80, 16
SHRINK = (
    r"\ifdefined\resizebox\ifdim\wd0>\linewidth"
    r"\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0"
)
NEEDS = "% Needs \\usepackage{booktabs}. With graphicx, a table that is too wide shrinks to fit."


def latex_table(
    title: str, headings: Sequence[str], rows: Sequence[Sequence[Cell]], flush_right: Sequence[bool]
) -> str:
    room, names = _room(headings, rows, flush_right), (len(row[0].text) for row in rows)
    if room < min(NARROWEST, max(names, default=0)):
        # What a figure has in brackets goes beneath it.
        rows = [
            [
                replace(cell, text=cell.text.replace(" (", "\n(", int(right)))
                for cell, right in zip(row, flush_right, strict=True)
            ]
            for row in rows
        ]
        room = _room(headings, rows, flush_right)
    room = max(NARROWEST, room)
    lines = [
        [_heading(name) for name in headings],
        *(
            [
                _figure(cell) if right else _wrapped(cell.text, room)
                for cell, right in zip(row, flush_right, strict=True)
            ]
            for row in rows
        ),
    ]
    head, *body = (rf"{' & '.join(line)} \\" for line in lines)
    columns = "".join("r" if right else "l" for right in flush_right)
    return "\n".join(
        [
            r"\begin{table}\centering\footnotesize\setlength{\tabcolsep}{4pt}",
            rf"\caption{{{_text(title)}}}",
            rf"\sbox0{{\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}}",
            SHRINK,
            r"\end{table}",
        ]
    )


def _room(
    headings: Sequence[str], rows: Sequence[Sequence[Cell]], flush_right: Sequence[bool]
) -> int:
    """The letters that the figures leave for each column of text."""
    taken = sum(
        max(map(len, "\n".join([headings[place], *(row[place].text for row in rows)]).split("\n")))
        for place, right in enumerate(flush_right)
        if right
    )
    return (LINE - taken - 2 * len(headings)) // (flush_right.count(False) or 1)


def _wrapped(text: str, room: int) -> str:
    """A name has no spaces to break at, so a line also ends after a sign such as `_`."""
    lines = re.findall(rf"(?s).{{1,{room}}}(?:\Z|(?<=[ _,=/-])|(?=\[))|.{{{room}}}", text)
    return _stacked(list(map(_text, lines)), "l")


def _stacked(lines: Sequence[str], side: str) -> str:
    spelt = r"\\".join(lines)
    return (
        rf"\begin{{tabular}}[t]{{@{{}}{side}@{{}}}}{spelt}\end{{tabular}}" if lines[1:] else spelt
    )


def _heading(text: str) -> str:
    lines = r"\\".join(map(_text, text.split("\n")))
    return rf"\shortstack[l]{{{lines}}}" if "\n" in text else lines


def _figure(cell: Cell) -> str:
    """Marks hang out of the column, which keeps the digits aligned."""
    first, *rest = map(_text, cell.text.split("\n"))
    text = rf"\textbf{{{first}}}" if cell.bold else first
    marks = rf"\rlap{{\textsuperscript{{{_text(cell.marks)}}}}}" if cell.marks else ""
    return _stacked([text + marks, *rest], "r")


def _text(text: str) -> str:
    return re.sub(r"(?<=\w)\{-\}(?=\w)", "-", text.translate(str.maketrans(SPELLINGS)))
