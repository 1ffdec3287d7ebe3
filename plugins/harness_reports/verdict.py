"""What may be said at one threat and budget. Every sentence of the first screen follows from it."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from harness.reporting import Board, BoardRow, Score

LEVEL = 0.05


class Outcome(Enum):
    NOT_ATTACKED = auto()
    NO_FIGURE = auto()
    ONLY_PROVED = auto()
    DOUBTED = auto()
    ALONE = auto()
    ALL_BROKEN = auto()
    TIED = auto()
    TOO_CLOSE = auto()
    APPEARS_TO_LEAD = auto()
    RESISTS_BEST = auto()
    LEADS = auto()
    WINS = auto()


class Place(NamedTuple):
    row: BoardRow
    score: Score


@dataclass(frozen=True)
class Verdict:
    """`places` has the best first. `test` is the top two's row of `comparisons`, or None."""

    board: Board
    eps: float
    places: list[Place]
    test: Any

    @property
    def judged(self) -> list[Place]:
        return [place for place in self.places if place.score.status == "ok"]

    @property
    def is_complete(self) -> bool:
        """Whether every model has a figure. If not, nothing may be said of all models."""
        return len(self.judged) == len(self.places)

    @property
    def weak(self) -> list[Place]:
        """Those whose figure neither a strong attack nor a proof vouches for."""
        return [place for place in self.judged if not (place.score.strong or place.score.exact)]

    @property
    def proved(self) -> list[Place]:
        return [place for place in self.places if place.score.proved]

    @property
    def leader(self) -> Place:
        return (self.judged or self.proved or self.places)[0]

    @property
    def outcome(self) -> Outcome:
        judged, score = self.judged, self.leader.score
        if not judged:
            if self.proved:
                return Outcome.ONLY_PROVED
            return Outcome.NO_FIGURE if self.board.attacked else Outcome.NOT_ATTACKED
        if score.doubts:
            return Outcome.DOUBTED
        if len(judged) == 1:
            return Outcome.ALONE
        if score.value == 0:
            return Outcome.ALL_BROKEN
        if score.value == judged[1].score.value:
            return Outcome.TIED
        if self.test is not None and not self.test.p_value < LEVEL:
            return Outcome.TOO_CLOSE
        if not score.strong:
            return Outcome.APPEARS_TO_LEAD
        if self.board.targeted:
            return Outcome.RESISTS_BEST
        # A lead that is untested, or over an incomplete field, is no win.
        return Outcome.WINS if self.test is not None and self.is_complete else Outcome.LEADS


def verdict_at(board: Board, column: int, tests: dict[Any, Any]) -> Verdict:
    """`tests` has the rows of `comparisons` by threat, budget and set of two models."""
    eps = board.eps[column]
    places = [Place(each, each.scores[column]) for each in board.ranked(column)]
    top = frozenset(each.row.model for each in places[:2] if each.score.status == "ok")
    return Verdict(board, eps, places, tests.get((board.threat, eps, top)))
