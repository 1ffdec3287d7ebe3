"""The attacks' per-image scores on one model, arranged for comparing them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from harness import Results
from harness.reporting import WORST_CASE, SearchNotes, eps_text
from harness.search import REJECTED
from harness_attacks.api import Diagnosis

Scores = NDArray[np.float64]
# The family of threats whose searches follow the gradient to the pixels.
WHITE_BOX = "gradients"


@dataclass(frozen=True)
class Case:
    """One model under one threat and eps: each attack's robust score per image."""

    results: Results
    model: str
    threat: str
    eps: float
    clean_accuracy: float
    scores: dict[str, Scores] = field(default_factory=dict)
    # What each attack noted on each chunk.
    notes: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    # How many correct images each attack only made the model reject.
    rejected: dict[str, int] = field(default_factory=dict)
    # The robust accuracy that other models' images leave, by the name of that model.
    transferred: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.threat} {eps_text(self.eps)}"

    @cached_property
    def attacks(self) -> list[str]:
        return [name for name in self.scores if name != WORST_CASE]

    def without(self, attacks: Collection[str]) -> Self:
        kept = {name: each for name, each in self.scores.items() if name not in attacks}
        return replace(self, scores=kept)

    def having(self, **traits: Any) -> list[str]:
        declared = self.results.record["attacks"]
        return [name for name in self.attacks if traits.items() <= declared[name].items()]

    def together(self, attacks: Iterable[str]) -> Scores:
        return np.asarray(np.min([self.scores[name] for name in attacks], axis=0))

    def took_gradients(self, attack: str) -> bool:
        rows = self.results.summary
        own = rows[["model", "threat", "attack"]] == [self.model, self.threat, attack]
        return bool(rows.loc[own.all(axis=1), "backward"].any())

    def diagnoses(self, attack: str) -> list[Diagnosis]:
        return [Diagnosis.of(each) for each in self.notes[attack]]

    def noted(self, attack: str, name: str) -> float:
        """An attack's `steps`, or its `reach` in budgets. Infinite where it does not say."""
        return min(
            (getattr(SearchNotes.of(each), name) for each in self.notes[attack]), default=np.inf
        )


def white_box_threats(results: Results) -> list[str]:
    threats = results.record["threats"].items()
    return [name for name, each in threats if each["family"] == WHITE_BOX and not each["of"]]


def cases(results: Results) -> list[Case]:
    """By model and threat, with rising eps."""
    count, found = results.record["data"]["samples"], dict[tuple[str, str, float], Case]()
    clean = dict(zip(results.summary["model"], results.summary["clean_accuracy"], strict=True))
    blocks = results.samples["robust"].to_numpy().reshape(-1, count)
    rejected = (results.samples["prediction"] == REJECTED).to_numpy().reshape(-1, count)
    rows = results.samples[::count].itertuples()
    for row, scores, refused in zip(rows, blocks, rejected, strict=True):
        key = row.model, row.threat, row.eps
        case = found.setdefault(key, Case(results, *key, clean[row.model]))
        case.scores[row.attack] = scores
        case.rejected[row.attack] = int((refused & (scores > 0)).sum())
        case.notes[row.attack] = results.record["trials"][row.trial]["notes"]
    for row in results.tables["_replays"].dropna(subset="robust_accuracy").itertuples():
        if (key := (row.model, row.threat, row.eps)) in found:
            left = found[key].transferred
            left[row.source] = min(row.robust_accuracy, left.get(row.source, 1))
    return [case for case in found.values() if case.attacks]


def beats(winner: Scores, loser: Scores, by: float) -> bool:
    """Whether `winner` leaves `by` less robust, and by three standard errors of a paired test."""
    gaps = loser - winner
    return bool(gaps.mean() >= by and gaps.sum() >= 3 * np.sqrt(np.square(gaps).sum()))
