"""What may be said at one threat and budget. Every sentence of the first screen follows from it."""

from dataclasses import dataclass, replace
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
    ONE_CURVE = auto()
    TIED = auto()
    RIVAL_DOUBTED = auto()
    UNCONFIRMED = auto()
    TOO_CLOSE = auto()
    APPEARS_TO_LEAD = auto()
    RESISTS_BEST = auto()
    LEADS = auto()
    WINS = auto()


class Course(Enum):
    """How the figure goes over the checkpoints of one curve."""

    NO_FIGURE = auto()
    ALL_BROKEN = auto()
    ONE_FIGURE = auto()
    FLAT = auto()
    UNORDERED = auto()
    END_UNKNOWN = auto()
    ENDS_AT_PEAK = auto()
    FALLS = auto()


class Place(NamedTuple):
    row: BoardRow
    score: Score


@dataclass(frozen=True)
class Curve:
    """The checkpoints of one run, with the best first."""

    places: list[Place]

    @property
    def name(self) -> str:
        return self.best.row.curve

    @property
    def best(self) -> Place:
        return self.places[0]

    @property
    def judged(self) -> list[Place]:
        return _judged(self.places)

    @property
    def tied(self) -> list[Place]:
        """The others whose figure is that of the best."""
        return [each for each in self.judged[1:] if not self.best.score.lead_over(each.score)]

    @property
    def last(self) -> Place | None:
        return next((each for each in self.places if each.row.is_last), None)

    @property
    def is_picked(self) -> bool:
        """Whether the best was chosen over a lower one."""
        return len(self.tied) + 1 < len(self.judged)

    @property
    def course(self) -> Course:
        judged, last = self.judged, self.last
        if not judged:
            return Course.NO_FIGURE
        if len(judged) == 1:
            return Course.ONE_FIGURE
        if not self.best.score.value:
            return Course.ALL_BROKEN
        if len(self.tied) == len(judged) - 1:
            return Course.FLAT
        if last is None:
            return Course.UNORDERED
        if last.score.status != "ok":
            return Course.END_UNKNOWN
        return Course.FALLS if self.best.score.lead_over(last.score) else Course.ENDS_AT_PEAK


@dataclass(frozen=True)
class Verdict:
    """`places` has the best first. `test` is the top two rivals' row of `comparisons`, or None."""

    board: Board
    eps: float
    places: list[Place]
    test: Any

    @property
    def judged(self) -> list[Place]:
        return _judged(self.places)

    @property
    def listed(self) -> list[Place]:
        """The lines of the leaderboard. A curve's other checkpoints are in its own section."""
        column = self.board.eps.index(self.eps)
        return [Place(row, row.scores[column]) for row in self.board.featured(column)]

    @property
    def curves(self) -> dict[str, Curve]:
        places: dict[str, list[Place]] = {}
        for each in self.places:
            if each.row.curve:
                places.setdefault(each.row.curve, []).append(each)
        return {name: Curve(own) for name, own in places.items()}

    @property
    def rivals(self) -> list[Place]:
        """Those with a figure. A run is no rival of itself, so only its best checkpoint stands."""
        best = {each.best.row.model for each in self.curves.values()}
        return [each for each in self.judged if not each.row.curve or each.row.model in best]

    @property
    def lead(self) -> float:
        """Of the first of two or more rivals over the second."""
        first, second, *_ = self.rivals
        return first.score.lead_over(second.score)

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
        if len(rivals := self.rivals) == 1:
            return Outcome.ONE_CURVE
        if not self.lead:
            return Outcome.TIED
        if self.test is not None and not self.test.p_value < LEVEL:
            if rivals[1].score.doubts:
                return Outcome.RIVAL_DOUBTED
            return Outcome.UNCONFIRMED if self.test.p_uncorrected < LEVEL else Outcome.TOO_CLOSE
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
    untested = Verdict(board, eps, places, None)
    top = frozenset(each.row.model for each in untested.rivals[:2])
    return replace(untested, test=tests.get((board.threat, eps, top)))


def _judged(places: list[Place]) -> list[Place]:
    return [place for place in places if place.score.status == "ok"]
