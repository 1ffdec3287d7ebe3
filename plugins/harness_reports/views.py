"""The page's first screen at each threat and budget: who wins, by how much, and how surely."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from harness import Results
from harness.reporting import NO_STRONG_ATTACK, Board, BoardRow, Score, eps_text, leaderboards

MOST_BUDGETS = 20
# The page opens at the largest budget at which some model still holds this share of the images.
STILL_STANDING = 1 / 3
MOST_NAMED = 3
LEVEL = 0.05


class Check(NamedTuple):
    state: Literal["good", "doubt", "bad"]
    title: str
    text: str


class Place(NamedTuple):
    row: BoardRow
    score: Score


@dataclass(frozen=True)
class View:
    board: Board
    eps: float
    places: list[Place]
    headline: str
    detail: str
    checks: list[Check]

    def badges(self, row: BoardRow) -> list[str]:
        """That no model met a strong attack is said once, and not on every line."""
        of_all = all(NO_STRONG_ATTACK in each.cautions for each in self.board.rows)
        return [code for code in row.cautions if not (of_all and code == NO_STRONG_ATTACK)]


def views(results: Results) -> list[list[View]]:
    """For each threat, a view at each budget that the reader can choose."""
    table = results.tables.get("comparisons")
    tests = {
        (row.threat, row.eps, frozenset((row.model_a, row.model_b))): row
        for row in (() if table is None else table.itertuples())
    }
    return [
        [_view(results, board, column, tests) for column in range(len(board.eps))]
        for board in leaderboards(results, MOST_BUDGETS)
    ]


def opening(of_threat: list[View]) -> View:
    standing = [view for view in of_threat if view.places[0].score.value >= STILL_STANDING]
    return standing[-1] if standing else of_threat[0]


def _view(results: Results, board: Board, column: int, tests: dict[Any, Any]) -> View:
    eps = board.eps[column]
    places = [Place(each, each.scores[column]) for each in board.rows]
    places.sort(key=lambda place: -place.score.value if place.score.status == "ok" else math.inf)
    judged = [place for place in places if place.score.status == "ok"]
    test = tests.get((board.threat, eps, frozenset(each.row.model for each in judged[:2])))
    checks = [*_significance(judged, test), *_soundness(places, results.record)]
    return View(board, eps, places, _headline(board, places, test), _detail(board, judged), checks)


def _headline(board: Board, places: list[Place], test: Any) -> str:
    judged = [place for place in places if place.score.status == "ok"]
    if not judged:
        return "No model has a figure" if board.attacked else "No attack was run"
    best, score = judged[0].row.model, judged[0].score
    if score.doubts:
        return f"{'No winner: the' if len(judged) > 1 else 'The'} figure of {best} is doubted"
    if len(judged) == 1:
        bound = "" if score.strong or not score.value else "at most "
        return f"{best}: {bound}{score.text} {board.measure}"
    if score.value == 0:
        return "No model withstands this budget"
    second, lead = judged[1].row.model, _points(score.value - judged[1].score.value)
    if score.value == judged[1].score.value:
        return f"{best} and {second} are level"
    if test is not None and not test.p_value < LEVEL:
        return f"{best} and {second} are too close to call"
    if not score.strong:
        return f"{best} appears to lead by {lead}"
    if board.targeted:
        return f"{best} resists its targets best, by {lead}"
    # A lead that is untested, or over an incomplete field, is no win.
    wins = test is not None and len(judged) == len(places)
    return f"{best} {'wins' if wins else 'leads'} by {lead}"


def _detail(board: Board, judged: list[Place]) -> str:
    if not judged:
        return "Only clean accuracy is known."
    (best, score), where = judged[0], f"at {board.norm}\u00a0{eps_text(judged[0].score.eps)}"
    kept = "off the attacker’s target" if board.targeted else "correct"
    if score.value == 0:
        return f"The attacks broke every image {where}."
    text = f"{best.model} keeps {score.text} of the images {kept} {where}"
    if score.doubts or not score.strong:
        text = f"These attacks leave {best.model} {score.text} of the images {kept} {where}"
    if score.doubts:
        return f"{text}, but the findings speak against that figure: {score.doubts}."
    if len(judged) == 1:
        subject = "" if score.strong else "it "
        return f"{text}, and {subject}gets {best.clean} right without an attack."
    text += f", and {judged[1].row.model} {judged[1].score.text}. "
    cleanest = max((place.row for place in judged), key=lambda each: each.clean_accuracy)
    if cleanest is best:
        return f"{text}No model beats its clean accuracy of {best.clean}."
    price = _points(cleanest.clean_accuracy - best.clean_accuracy)
    return f"{text}Its clean accuracy is {best.clean}, {price} below that of {cleanest.model}."


def _significance(judged: list[Place], test: Any) -> Iterator[Check]:
    if test is None or judged[0].score.value == 0:
        return
    if test.p_value < LEVEL and (judged[0].score.doubts or not judged[0].score.strong):
        text = f"The figure of {judged[0].row.model} may be far too high."
        yield Check("doubt", "The lead proves nothing.", text)
        return
    if not test.significant:
        title = "The lead may be chance." if test.difference else "There is no lead."
        yield Check("doubt", title, f"The top two are {test.verdict}.")
        return
    low, high = sorted(100 * abs(limit) for limit in (test.ci_low, test.ci_high))
    chance = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.2g}"
    text = f"{low:.1f} to {high:.1f} points on the same {test.samples:,} images; {chance}."
    yield Check("good", "The lead is more than chance.", text)


def _soundness(places: list[Place], record: dict[str, Any]) -> Iterator[Check]:
    judged = [(each, score) for each, score in places if score.status == "ok"]
    if doubted := [each.model for each, score in judged if score.doubts]:
        yield Check("bad", "Doubted:", f"the figure for {_listed(doubted)}.")
    if weak := [each.model for each, score in judged if not score.strong]:
        whose = "These figures" if len(weak) == len(judged) else f"Those of {_listed(weak)}"
        yield Check("doubt", "No strong attack contributed.", f"{whose} may be far too high.")
    elif judged:
        yield Check("good", "A strong attack contributed", "to every figure.")
    if failed := [each.model for each, score in places if score.status == "failed"]:
        yield Check("bad", "Some work failed.", f"No figure for {_listed(failed)}.")
    elif record["failures"]:
        yield Check("doubt", "Some work failed", "elsewhere in this run.")
    if flagged := [each.model for each, _ in places if set(each.cautions) - {NO_STRONG_ATTACK}]:
        yield Check("bad", "Serious findings", f"for {_listed(flagged)}.")
    else:
        yield Check("good", "No serious finding", "in any model.")
    if record["missed"]:
        yield Check("bad", "An expectation was missed.", "See the findings.")
    elif record["suite"]["expect"]:
        yield Check("good", "Every expectation", "of the suite is met.")


def _points(difference: float) -> str:
    return f"{100 * difference:.{1 if difference >= 0.001 else 2}f} points"


def _listed(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
