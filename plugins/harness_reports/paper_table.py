"""The table of a paper: a row for each model and a column for each attack, at one budget."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from harness import Results, Table
from harness.reporting import WORST_CASE, Board, BoardRow, Score
from harness_reports.marks import STATISTICAL, Cell, attacked, distrust, worst_case


def paper_tables(results: Results, board: Board, left_out: str) -> Iterator[Table]:
    """Models and attacks stay in the suite's order, so that the tables of two runs line up."""
    order = list(results.record["models"])
    rows = sorted(board.rows, key=lambda row: order.index(row.model))
    for place, eps in enumerate(board.eps):
        columns = list(_columns(results, board, rows, place))
        lines = zip([row.model for row in rows], *(cells for _, cells in columns), strict=True)
        frame = pd.DataFrame(lines, columns=["model", *(heading for heading, _ in columns)])
        count = results.record["data"]["samples"]
        caption = _caption(board, eps, count, [cell for _, cells in columns for cell in cells])
        yield Table(" ".join(filter(None, (*caption, left_out))), frame)


def _columns(
    results: Results, board: Board, rows: list[BoardRow], place: int
) -> Iterator[tuple[str, list[Cell]]]:
    yield "clean", _best_in_bold([Cell.of(row.clean_accuracy, row.clean_sd) for row in rows])
    if board.rejects:
        yield "rejected", [Cell.of(row.clean_rejected) for row in rows]
    attacks = _at(results.summary, board, place)
    for attack, own in attacks[attacks["attack"] != WORST_CASE].groupby("attack", sort=False):
        scores = {each.model: Score.of(each) for each in own.itertuples()}
        # One named attack's figure claims no more than that attack, so it need not be strong.
        yield attack, _best_in_bold([attacked(scores[row.model]) for row in rows])
    for member, heading in enumerate(board.headings[: len(board.terms.members)]):
        yield heading, _best_in_bold([worst_case(row.members[member]) for row in rows])
    if board.attacked:
        yield "worst case", _best_in_bold([worst_case(row.scores[place]) for row in rows])
    if board.proved or board.unproved:
        checks = _at(results.tables["certificates"], board, place)
        floors = [
            _certified(row.scores[place], checks[checks["model"] == row.model]) for row in rows
        ]
        yield "certified", _best_in_bold(floors)


def _at(rows: pd.DataFrame, board: Board, place: int) -> pd.DataFrame:
    return rows[(rows["threat"] == board.threat) & (rows["eps"] == board.eps[place])]


def _certified(score: Score, checks: pd.DataFrame) -> Cell:
    if score.proved:
        return Cell.of(score.floor, score.floor_sd, STATISTICAL * score.statistical)
    return Cell(", ".join(checks.loc[checks["status"] != "ok", "status"].unique()) or "–")


def _best_in_bold(cells: list[Cell]) -> list[Cell]:
    """As printed, so that figures which look equal are treated alike."""
    best = max((cell.printed for cell in cells if cell.trusted), default=0)
    if len(cells) == 1 or best == 0:
        return cells
    return [replace(cell, bold=cell.trusted and cell.printed == best) for cell in cells]


def _caption(board: Board, eps: float, count: int, cells: Sequence[Cell]) -> Iterator[str]:
    terms, marks = board.terms, "".join(cell.marks for cell in cells)
    yield f"{terms.name} at {terms.size(eps)}{terms.aside}:"
    yield f"{board.measure} in % of {count:,} images."
    if board.attacked:
        scope = "these threats and all attacks" if terms.members else "all attacks"
        yield f"The worst case is taken image by image, over {scope}."
    yield board.spread_note
    if any(cell.bold for cell in cells):
        yield "Bold is a column’s highest trusted figure, however small its lead."
    yield from distrust(cells)
    if STATISTICAL in marks:
        yield f"{STATISTICAL} {board.statistical_note}"
    yield from (f"No proof: {why}." for why in board.unproved)
