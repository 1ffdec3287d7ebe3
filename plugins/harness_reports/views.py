"""The page's first screen at each threat and budget."""

from dataclasses import dataclass

from harness import Results
from harness.reporting import NO_STRONG_ATTACK, Board, BoardRow, by_recipe, leaderboards
from harness_reports import sentences
from harness_reports.verdict import Verdict, verdict_at

MOST_BUDGETS = 20
# The page opens at the largest budget at which some model still holds this share of the images.
STILL_STANDING = 1 / 3


@dataclass(frozen=True)
class View:
    verdict: Verdict
    headline: str
    bounds: str
    detail: str
    checks: list[sentences.Check]

    @property
    def board(self) -> Board:
        return self.verdict.board

    @property
    def eps(self) -> float:
        return self.verdict.eps

    def badges(self, row: BoardRow) -> list[str]:
        """That no model met a strong attack is said once, and not on every line."""
        of_all = all(NO_STRONG_ATTACK in each.cautions for each in self.board.rows)
        return [code for code in row.cautions if not (of_all and code == NO_STRONG_ATTACK)]


def views(results: Results) -> list[list[View]]:
    """For each threat, a view at each budget that the reader can choose."""
    results = by_recipe(results)
    table = results.tables.get("comparisons")
    tests = {
        (row.threat, row.eps, frozenset((row.model_a, row.model_b))): row
        for row in (() if table is None else table.itertuples())
    }
    return [
        [_view(verdict_at(board, column, tests), results) for column in range(len(board.eps))]
        for board in leaderboards(results, MOST_BUDGETS)
    ]


def opening(of_threat: list[View]) -> View:
    def stands(view: View) -> bool:
        score = view.verdict.leader.score
        return (score.value if score.status == "ok" else score.floor) >= STILL_STANDING

    return next(filter(stands, reversed(of_threat)), of_threat[0])


def _view(verdict: Verdict, results: Results) -> View:
    return View(
        verdict,
        sentences.headline(verdict),
        sentences.bounds(verdict),
        sentences.detail(verdict),
        sentences.checks(verdict, results.record),
    )
