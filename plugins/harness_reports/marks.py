"""A figure in a typeset table with its marks, which mean the same in every table."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from harness.reporting import Score, percent, with_spread

DOUBTED, NOT_STRONG, STATISTICAL = "†", "‡", "§"


@dataclass(frozen=True)
class Cell:
    """A figure that is not `trusted` is never the best. `doubts` are the codes against it."""

    text: str
    marks: str = ""
    trusted: bool = False
    doubts: str = ""
    bold: bool = False

    @classmethod
    def of(cls, share: float, sd: float = math.nan, marks: str = "", doubts: str = "") -> "Cell":
        marks = DOUBTED * bool(doubts) + marks
        trusted = not math.isnan(share) and marks in ("", STATISTICAL)
        return cls(with_spread(_figure(share), sd), marks, trusted, doubts)

    @property
    def printed(self) -> float:
        return float(self.text.split()[0])


def attacked(score: Score, marks: str = "") -> Cell:
    if score.status == "ok":
        return Cell.of(score.value, score.sd, marks, score.doubts)
    bound = "" if math.isnan(score.upper_bound) else f" (at most {_figure(score.upper_bound)})"
    return Cell(score.status + bound)


def worst_case(score: Score) -> Cell:
    could_be_lower = not (score.strong or score.exact or score.value == 0)
    return attacked(score, NOT_STRONG * could_be_lower)


def distrust(cells: Iterable[Cell]) -> Iterator[str]:
    """For a caption, what the daggers on these cells mean."""
    marked = [cell for cell in cells if cell.marks]
    if codes := dict.fromkeys(code for cell in marked for code in cell.doubts.split(", ") if code):
        yield f"{DOUBTED} Not trusted: doubted by {', '.join(codes)}."
    if any(NOT_STRONG in cell.marks for cell in marked):
        yield f"{NOT_STRONG} Not trusted: no strong attack is behind it, so it may be too high."


def _figure(share: float) -> str:
    return percent(share).removesuffix("%")
