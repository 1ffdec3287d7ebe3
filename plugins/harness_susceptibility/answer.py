"""The answer at one budget: where the attack landed, and which measure foresaw it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from harness.reporting import percent
from harness_reports.api import Bar, listed

FEWEST_FLIPS = 30
LEVEL = 0.05
MOST_NAMED = 4
MOST_BARS = 10


@dataclass(frozen=True)
class Landing:
    """One attack's `flips` into each class, and the k classes that each measure `chose`."""

    attack: str
    flips: NDArray[np.int64]
    chose: Mapping[str, NDArray[np.bool_]]
    k: int

    @property
    def total(self) -> int:
        return int(self.flips.sum())

    @property
    def chance(self) -> float:
        return self.k / len(self.flips)

    @property
    def oracle(self) -> float:
        return float(np.sort(self.flips)[-self.k :].sum() / self.total)

    def hits(self, measure: str) -> int:
        return int(self.flips[self.chose[measure]].sum())

    @property
    def best(self) -> list[str]:
        most = max(map(self.hits, self.chose), default=0)
        return [each for each in self.chose if self.hits(each) == most]

    @property
    def believed(self) -> list[str]:
        """The best, if they beat chance at a level shared among all the measures."""
        if self.total < FEWEST_FLIPS or not self.chose:
            return []
        by_luck = _at_least(self.hits(self.best[0]), self.total, self.chance)
        return self.best if by_luck < LEVEL / len(self.chose) else []

    @property
    def close(self) -> list[str]:
        """The others that McNemar's exact test cannot tell from one of the best."""
        best = self.best
        return [
            each
            for each in self.chose
            if each not in best and not all(self._beats(leader, each) for leader in best)
        ]

    @property
    def disbelief(self) -> str:
        """Why no measure is believed."""
        return (
            f"Believe no measure here: at best a measure’s {self.catch}, "
            f"which does not clearly beat the {percent(self.chance)} of chance."
        )

    @property
    def catch(self) -> str:
        """What the best measure caught."""
        classes = f"top {self.k} classes" if self.k > 1 else "top class"
        return f"{classes} took {percent(self.hits(self.best[0]) / self.total)} of the flips"

    def _beats(self, leader: str, other: str) -> bool:
        a, b = self.chose[leader], self.chose[other]
        return 2 * _at_least(self.flips[a & ~b].sum(), self.flips[a ^ b].sum(), 0.5) < LEVEL


@dataclass(frozen=True)
class Answer:
    """`landing` is None if nothing flipped, and then `why_untested` says why.

    `expected` is the measures' mean share of flips for each class, and `failed` names attacks.
    """

    model: str
    names: Sequence[str]
    landing: Landing | None
    expected: NDArray[Any]
    why_untested: str = ""
    failed: Sequence[str] = ()

    def sentences(self, where: str) -> tuple[str, str]:
        failures = f"; {listed(self.failed)} failed" if self.failed else ""
        if not (landing := self.landing):
            return f"Under {where}, {self.why_untested}{failures}.", self._prediction()
        images = f"{landing.total:,} image{'s' * (landing.total > 1)}"
        often = "most often " if np.count_nonzero(landing.flips) > 1 else ""
        classes = self._leading(landing.flips / landing.total)
        return (
            f"Under {where}, {landing.attack} flipped {images} of {self.model}, "
            f"{often}into {classes}{failures}.",
            _belief(landing),
        )

    def bars(self) -> dict[str, list[Bar]]:
        if not (landing := self.landing):
            heading = "Predicted share of the flips, mean of the measures (untested)"
            return {heading: self._class_bars(self.expected)} if self.expected.any() else {}
        shares = {each: landing.hits(each) / landing.total for each in landing.chose}
        believed = landing.believed
        measures = [
            _bar(name, shares[name], name in believed)
            for name in sorted(shares, key=lambda each: -shares[each])
        ]
        return {
            f"Share of the {landing.total:,} flips that landed in each class": self._class_bars(
                landing.flips / landing.total
            ),
            f"Share that landed in each measure’s top {landing.k}": [
                _bar("best in hindsight", landing.oracle),
                *measures,
                _bar("chance", landing.chance),
            ],
        }

    def _prediction(self) -> str:
        if not self.expected.any():
            return "No measure expects a flip there, or none gave a prediction."
        return f"Untested here, the prediction is most flips into {self._leading(self.expected)}."

    def _leading(self, shares: NDArray[Any]) -> str:
        if not len(top := _leaders(shares)):
            level = np.isclose(shares, shares.max()).sum()
            return f"{level:,} classes alike ({percent(shares.max())} each)"
        named = listed(f"“{self.names[each]}” ({percent(shares[each])})" for each in top)
        return f"the class{'es' * (len(top) > 1)} {named}"

    def _class_bars(self, shares: NDArray[Any]) -> list[Bar]:
        order, top = np.argsort(-shares, kind="stable"), _leaders(shares)
        shown = [each for each in order[:MOST_BARS] if shares[each] > 0]
        bars = [_bar(self.names[each], shares[each], each in top) for each in shown]
        if len(rest := order[len(shown) :]):
            others = f"the other {len(rest):,}" if len(rest) > 1 else self.names[rest[0]]
            bars.append(_bar(others, shares[rest].sum()))
        return bars


def _belief(landing: Landing) -> str:
    if landing.total < FEWEST_FLIPS:
        return "That is too few to say which classes are susceptible, or which measure to believe."
    if not landing.chose:
        return "No measure gave a prediction to compare with that."
    if not landing.believed:
        return landing.disbelief
    best, chance = landing.best, percent(landing.chance)
    verdict = f"Believe {listed(best, 'or')} here"
    if close := landing.close:
        verdict = (
            f"Here {listed(best)} did best, but too narrowly to rule out {listed(close, 'or')}"
        )
    whose = "each one’s" if len(best) > 1 else f"{best[0]}’s" if close else "its"
    return (
        f"{verdict}: {whose} {landing.catch}, against {chance} by chance "
        f"and {percent(landing.oracle)} at best in hindsight."
    )


def _leaders(shares: NDArray[Any]) -> NDArray[np.intp]:
    """The first few classes, but none that is level with one left out."""
    order = np.argsort(-shares, kind="stable")
    left_out = shares[order[MOST_NAMED:]].max(initial=0)
    top = order[:MOST_NAMED]
    return np.extract(~np.isclose(shares[top], left_out), top)


def _at_least(successes: int, count: int, chance: float) -> float:
    return float(bdtrc(successes - 1, count, chance))


def _bar(name: str, share: float, stressed: bool = False) -> Bar:
    return Bar(name, share, percent(share), stressed)
