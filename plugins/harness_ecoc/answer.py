"""The answer under one threat: does the code stop the attacks, and can they be detected?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from harness.reporting import percent
from harness_reports.api import Bar, listed

FEWEST_BROKEN = 20
# The AUROCs that part a good detector from a partial one, and that from a useless one.
GOOD, USELESS = 0.9, 0.6


@dataclass(frozen=True)
class Attempt:
    """One minimal attack on one model. `missing` says why it has no figures."""

    model: str
    attack: str
    coded: bool
    missing: str = ""
    doubted: bool = False
    drawn: bool = True
    confident: bool = False
    images: int = 0
    success: float = math.nan
    median_l2: float = math.nan
    auroc: float = math.nan

    @property
    def name(self) -> str:
        return self.attack + " (doubted)" * self.doubted

    @property
    def broken(self) -> int:
        return round(self.success * self.images)

    @property
    def difficulty(self) -> tuple[float, float]:
        return self.median_l2, -self.success


@dataclass(frozen=True)
class Answer:
    attempts: Sequence[Attempt]

    @property
    def best(self) -> list[Attempt]:
        """For each model with a figure, the attack with the smallest median, then most success."""
        models = dict.fromkeys(each.model for each in self.attempts if not each.missing)
        return [min(self._on(model), key=attrgetter("difficulty")) for model in models]

    @property
    def lead(self) -> Attempt | None:
        """The one that the answer is mainly about."""
        return self._hardest(coded=True) or self._hardest(coded=False)

    def sentences(self, where: str) -> tuple[str, str]:
        coded, plain = self._hardest(coded=True), self._hardest(coded=False)
        if not (lead := self.lead):
            return (
                f"Under {where}, no minimal attack gave a figure{self._gaps()}.",
                "So nothing is known of the changes needed, or of detecting them.",
            )
        findings = [self._described(each) for each in (coded, plain) if each]
        if coded is None:
            verdict = "no model with an output code was measured"
        elif coded.median_l2 < math.inf:
            verdict = "the output code does not stop the attacks"
        else:
            verdict = (
                "the output code holds off each minimal attack on half of the images or more, "
                "perhaps only because they are too weak"
            )
        opening = f"Under {where}, with no limit on the size of the change, {verdict}"
        return f"{opening}: {', and '.join(findings)}{self._gaps()}.", self._detection(lead.model)

    def bars(self) -> dict[str, list[Bar]]:
        groups, best = dict[str, list[Bar]](), self.best
        for each in self.attempts:
            if each.drawn or each in best:
                kind = "" if not self._on(each.model) else f", {_kind(each)}"
                bar = Bar(each.name, each.median_l2, _figures(each), each in best)
                groups.setdefault(each.model + kind, []).append(bar)
        return groups

    def _on(self, model: str) -> list[Attempt]:
        return [each for each in self.attempts if each.model == model and not each.missing]

    def _hardest(self, *, coded: bool) -> Attempt | None:
        alike = (each for each in self.best if each.coded == coded)
        return max(alike, key=attrgetter("difficulty"), default=None)

    def _described(self, best: Attempt) -> str:
        count = sum(each.coded == best.coded for each in self.best)
        kind = _kind(best) if count == 1 else f"the hardest to break of {count} {_kind(best)}"
        size = f" at a median L2 of {best.median_l2:.3f}" if best.median_l2 < math.inf else ""
        return f"on {best.model} ({kind}) {best.name} breaks {percent(best.success)}{size}"

    def _gaps(self) -> str:
        """A missing attack might have needed a smaller change."""
        gaps: dict[str, list[str]] = {}
        for each in self.attempts:
            if each.missing:
                gaps.setdefault(f"{each.missing} on {each.model}", []).append(each.attack)
        return "".join(f"; {listed(attacks)} {why}" for why, attacks in gaps.items())

    def _detection(self, model: str) -> str:
        """The attacker picks the attack, so the one that hides best decides."""
        if not (enough := [each for each in self._on(model) if each.broken >= FEWEST_BROKEN]):
            return (
                f"No attack broke {FEWEST_BROKEN} images of {model}, "
                "too few to say whether low confidence gives them away."
            )
        worst = min(enough, key=attrgetter("auroc"))
        figure = f"the detector’s AUROC is {worst.auroc:.3f} against {worst.name}"
        if worst.auroc <= USELESS:
            return f"Low confidence does not give away every attack on {model}: {figure}."
        part = "" if worst.auroc >= GOOD else " only in part"
        tried = any(each.confident for each in enough)
        caveat = "" if tried else ", but none of them aimed for high confidence"
        return (
            f"Low confidence gives away{part} the attacks that broke {FEWEST_BROKEN} or more "
            f"images of {model}: at worst {figure}{caveat}."
        )


def _kind(attempt: Attempt) -> str:
    return "with a code" if attempt.coded else "without a code"


def _figures(attempt: Attempt) -> str:
    if attempt.missing:
        return attempt.missing
    median = f"{attempt.median_l2:.3f}" if attempt.median_l2 < math.inf else "∞"
    return f"{median}, {percent(attempt.success)} broken"
