"""How figures are written for people, the same in the terminal and in reports."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


def percent(fraction: float, decimals: int = 1) -> str:
    """The same text however the share was computed.

    17/80 and 1 − 63/80 differ in their last bit, and would round to 21.2% and 21.3%.
    """
    return "–" if math.isnan(fraction) else f"{round(float(fraction), 7):z.{decimals}%}"


def with_spread(text: str, sd: float) -> str:
    """`45.2% ± 1.3`, with the standard deviation between seeds in points, if there is one."""
    return text if math.isnan(sd) else f"{text} ± {points(sd)}"


def points(difference: float) -> str:
    """A difference between shares in percentage points, with a second decimal if it needs one."""
    decimals = 2 if 0 < round(abs(difference), 7) < 0.001 else 1
    return percent(difference, decimals).removesuffix("%").replace("-", "−")


def some(names: Sequence[object], most: int = 3) -> str:
    """`a, b, c and 2 more`."""
    more = len(names) - most
    return ", ".join(map(str, names[:most])) + f" and {more:,} more" * (more > 0)


def eps_text(eps: float) -> str:
    """`8/255` for a budget that was meant as 8-bit levels, else the decimal."""
    levels = eps * 255
    if eps != round(eps, 4) and math.isclose(levels, round(levels, 1), abs_tol=1e-9):
        return f"{levels:.4g}/255"
    return f"{eps:.6g}"


def measure_name(targeted: bool) -> str:
    return "resisted target" if targeted else "robust accuracy"


@dataclass(frozen=True)
class ThreatTerms:
    """A threat in words. `members` are the threats of a union, each with its budget."""

    name: str
    norm: str
    access: str = "gradients"
    queries: int | None = None
    options: Mapping[str, float] = field(default_factory=dict)
    eps_name: str = "eps"
    units: Mapping[str, str] = field(default_factory=dict)
    members: Sequence[tuple["ThreatTerms", float]] = ()

    @property
    def conditions(self) -> str:
        """All but the budget that a figure depends on: `shift 3 px, labels only, 5,000 queries`."""
        if self.members:
            return "; ".join(f"{t.name}: {t.conditions}" for t, _ in self.members if t.conditions)
        parts = [f"{name} {self._amount(name, value)}" for name, value in self.options.items()]
        if self.access != "gradients":
            limits = {None: "no query limit", 1: "1 query"}
            parts += [
                f"{self.access} only",
                limits.get(self.queries) or f"{self.queries:,} queries",
            ]
        return ", ".join(parts)

    @property
    def aside(self) -> str:
        """The conditions in brackets, to follow a title or a sentence."""
        return f" ({self.conditions})" if self.conditions else ""

    def budget(self, eps: float) -> str:
        """`8/255` or `4 px`. A union's own eps means nothing, so it gives its members'."""
        parts = [f"{each.name} {each.budget(own)}" for each, own in self.members]
        return " and ".join(parts) or self._amount("eps", eps)

    def size(self, eps: float) -> str:
        """`L∞ 8/255` or `patch side 4 px`."""
        kind = [] if self.members else [self.norm, self.eps_name]
        return " ".join([*(word for word in kind if word != "eps"), self.budget(eps)])

    def at(self, eps: float) -> str:
        """For a title: `api at 8/255 (labels only, 5,000 queries)`."""
        return f"{self.name} at {self.budget(eps)}{self.aside}"

    def label(self, eps: float) -> str:
        """For a list: `api 8/255 (labels only, 5,000 queries)`."""
        return f"{self.name}{', union of' * bool(self.members)} {self.budget(eps)}{self.aside}"

    def _amount(self, name: str, value: float) -> str:
        return f"{value:.6g}{self.units[name]}" if name in self.units else eps_text(value)
