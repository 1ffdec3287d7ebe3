"""The headline figures in words, for the terminal and for reports alike."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, Self

from harness.records.wording import ThreatTerms, measure_name, percent, with_spread
from harness.reporting.metrics import BoardMetric
from harness.tables.trust import is_exact

BEST_CHECKPOINTS = 2
# Shares that agree this far are equal. A mean over seeds has rounding in its last bits.
DECIMALS = 9


@dataclass(frozen=True)
class Score:
    """`value` is NaN where there is no figure. After a failure, `upper_bound` is what is known.

    `low` and `high` are the sampling interval of `value`. `floor` is the share that is proved, or
    NaN, and `alpha` is above 0 if the proof is statistical. For a recipe these are means, and `sd`
    and `floor_sd` are the standard deviations between its `seeds`.
    """

    eps: float
    status: str
    value: float
    low: float
    high: float
    upper_bound: float
    strong: bool
    # The codes of the findings against it.
    doubts: str
    floor: float = math.nan
    alpha: float = math.nan
    exact: bool = False
    seeds: int = 0
    sd: float = math.nan
    floor_sd: float = math.nan

    @classmethod
    def of(cls, row: Any) -> Self:
        """From a worst-case row of the summary."""
        figures = attrgetter(
            *("eps", "status", "robust_accuracy", "ci_low", "ci_high", "upper_bound", "strong"),
            *("doubts", "certified_accuracy", "certified_alpha"),
        )
        score = replace(cls(*figures(row)), exact=is_exact(row))
        if getattr(row, "seeds", 0) > 0:
            return replace(score, seeds=int(row.seeds), sd=row.sd, floor_sd=row.certified_sd)
        return score

    def lead_over(self, other: Self) -> float:
        """Exactly 0 for a tie."""
        return round(self.value, DECIMALS) - round(other.value, DECIMALS)

    @property
    def text(self) -> str:
        return with_spread(percent(self.value), self.sd) if self.status == "ok" else self.status

    @property
    def floor_text(self) -> str:
        return with_spread(percent(self.floor), self.floor_sd)

    @property
    def mark(self) -> str:
        return " doubted" * bool(self.doubts)

    @property
    def interval(self) -> str:
        if self.status == "ok":
            return f"{percent(self.low)}–{percent(self.high)}"
        return "" if math.isnan(self.upper_bound) else f"at most {percent(self.upper_bound)}"

    @property
    def proved(self) -> bool:
        return not math.isnan(self.floor)

    @property
    def statistical(self) -> bool:
        return self.alpha > 0

    @property
    def floor_mark(self) -> str:
        """For a table, whose `Board.statistical_note` says the rest."""
        return " exact" * self.exact + " statistical" * self.statistical

    @property
    def basis(self) -> str:
        """What the floor rests on."""
        if self.statistical:
            return f"smoothed classifier; statistical, alpha {self.alpha:.3g}"
        return "proved"

    @property
    def bounds(self) -> str:
        """`at least 94.6% (proved), at most 95.6% (attacked)`, or just `text` with no floor."""
        if not self.proved:
            return self.text
        if self.exact:
            return f"exactly {self.text} (proved and attacked)"
        floor = f"at least {self.floor_text} ({self.basis})"
        if self.floor > self.value:
            return f"{floor}, and {self.text} for its finite vote (attacked)"
        return f"{floor}, at most {self.text} (attacked)" if self.status == "ok" else floor


@dataclass(frozen=True)
class BoardRow:
    """`cautions` are the codes of the model's serious findings.

    Under a union, `members` are the scores under each of its threats. A `checkpoint` has the run
    that it is from as its `curve`, and its `step` along that, from 0. `number` is the epoch or step
    in its name. Without numbers no checkpoint `is_last`, and `order_notice` says why.
    """

    model: str
    clean_accuracy: float
    scores: list[Score]
    cautions: list[str]
    clean_rejected: float
    members: list[Score]
    clean_sd: float = math.nan
    curve: str = ""
    step: int = 0
    checkpoint: str = ""
    number: int | None = None
    is_last: bool = False
    order_notice: str = ""

    @property
    def clean(self) -> str:
        return with_spread(percent(self.clean_accuracy), self.clean_sd)

    @property
    def columns(self) -> list[Score]:
        """One for each of the board's `headings`."""
        return self.members + self.scores


@dataclass(frozen=True)
class Board:
    """One threat's worst case, with the best model first.

    `unproved` says why a certificate gave no floor, and `rejects` whether any model may reject.
    `metrics` are the suite's own columns.
    """

    terms: ThreatTerms
    targeted: bool
    eps: list[float]
    rows: list[BoardRow]
    unproved: list[str]
    rejects: bool
    metrics: list[BoardMetric] = field(default_factory=list)

    @property
    def threat(self) -> str:
        return self.terms.name

    @property
    def norm(self) -> str:
        return self.terms.norm

    @property
    def measure(self) -> str:
        return measure_name(self.targeted)

    @property
    def subject(self) -> str:
        return f"{self.threat} ({', '.join(filter(None, (self.norm, self.terms.conditions)))})"

    @property
    def title(self) -> str:
        if self.proved and not self.attacked:
            return f"{self.subject}: {self.measure}, proved only, since no attack was run"
        scope = "its threats and all attacks" if self.terms.members else "all attacks"
        return f"{self.subject}: {self.measure}, worst case over {scope}"

    @property
    def budgets(self) -> list[str]:
        return list(map(self.terms.budget, self.eps))

    @property
    def headings(self) -> list[str]:
        if members := [f"{each.name} {each.budget(eps)}" for each, eps in self.terms.members]:
            return [*members, "union"]
        return [f"{self.terms.eps_name} {budget}" for budget in self.budgets]

    @property
    def attacked(self) -> bool:
        return any(score.status != "skipped" for each in self.rows for score in each.columns)

    @property
    def proved(self) -> bool:
        return any(score.proved for each in self.rows for score in each.columns)

    def ranked(self, column: int) -> list[BoardRow]:
        """The rows at one budget, with the best first.

        Of checkpoints that tie, the cleanest comes first, and then the latest.
        """

        def rank(row: BoardRow) -> tuple[Any, ...]:
            score = row.scores[column]
            in_curve = [row.clean_accuracy, row.is_last, row.number or 0, -row.step]
            ties = falling(in_curve) if row.curve else []
            return falling([score.value, score.floor]), bool(score.doubts), ties

        return sorted(self.rows, key=rank)

    def featured(self, column: int) -> list[BoardRow]:
        """Like `ranked`, but of each curve only the best checkpoints and the last."""
        rows, seen = [], Counter[str]()
        for row in self.ranked(column):
            seen[row.curve] += 1
            if not row.curve or seen[row.curve] <= BEST_CHECKPOINTS or row.is_last:
                rows.append(row)
        return rows

    @property
    def spread_note(self) -> str:
        """What must be said wherever a figure has a ±. Empty if no row is a recipe."""
        counts = {row.model: row.scores[0].seeds for row in self.rows if row.scores[0].seeds}
        if not counts:
            return ""
        many = " to ".join(dict.fromkeys(str(pick(counts.values())) for pick in (min, max)))
        return (
            f"A recipe’s figure is the mean ± the standard deviation over its {many} "
            f"seed{'s' * (many != '1')}."
        )

    @property
    def seeds_note(self) -> str:
        """The same, for a table that also has intervals."""
        return self.spread_note and f"{self.spread_note} An interval counts both seeds and images."

    @property
    def statistical_note(self) -> str:
        """What must be said wherever a floor is marked as statistical. Empty if none is."""
        found = [(row.model, s.alpha) for row in self.rows for s in row.columns if s.statistical]
        if not found:
            return ""
        models, alphas = (dict.fromkeys(each) for each in zip(*found, strict=True))
        alpha = " to ".join(dict.fromkeys(f"{pick(alphas):.3g}" for pick in (min, max)))
        return (
            f"For {', '.join(models)} the floor is statistical: each image’s proof is wrong with a "
            f"chance of at most alpha {alpha}. It is the smoothed classifier’s, and may lie "
            "above the attacked figure of its finite vote."
        )


def falling(shares: Iterable[float]) -> list[float]:
    return [math.inf if math.isnan(each) else -round(each, DECIMALS) for each in shares]
