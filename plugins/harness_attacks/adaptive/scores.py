"""Finds scores worth climbing behind a model's output, which may be squashed or clipped."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from harness.search import (
    HUGE,
    Classifier,
    Criterion,
    are_probabilities,
    logits_of_probabilities,
    seeded,
)
from harness_attacks.adaptive.relaxed import Call, Relaxation, relaxed

LAST_CANDIDATES = 16

Place = TypeVar("Place")


@dataclass(frozen=True)
class Scores:
    """Where a model's scores are: at `tap` or else the output, and whether to take their log."""

    tap: Call | None
    takes_log: bool

    @classmethod
    def of(cls, model: Classifier, probes: Tensor) -> "Scores":
        def outputs_under(watcher: Callable[[Call, Tensor], Tensor]) -> Tensor:
            return relaxed(model.in_own_order(), Relaxation(watcher=watcher)).outputs(probes)

        tap, scores = earliest_deciding(outputs_under)
        return cls(tap, are_probabilities(scores))

    @classmethod
    def at_the_output(cls, model: Classifier) -> "Scores":
        """From outputs that are already known, so that it costs no query."""
        return cls(None, are_probabilities(model.profile.clean_outputs))

    def __call__(self, outputs: Tensor) -> Tensor:
        scores = logits_of_probabilities(outputs) if self.takes_log else outputs
        return scores.clamp(-HUGE, HUGE)

    def margin(self, criterion: Criterion, outputs: Tensor) -> Tensor:
        """Positive once the attack has won. A NaN output is neither the label nor the target."""
        return criterion.margin(self(outputs)).nan_to_num(-criterion.direction * HUGE)


AS_THEY_ARE = Scores(None, takes_log=False)


def earliest_deciding(
    outputs_under: Callable[[Callable[[Place, Tensor], Tensor]], Tensor],
) -> tuple[Place | None, Tensor]:
    """Where in a pass the order of the classes is decided, unless at the output, and those scores.

    The watcher that `outputs_under` is given sees each tensor that has one column per class. Each
    candidate is put to the test: its columns are rotated in mid-pass, and the output must follow.
    One member of an ensemble, or logits before added noise, would fail.
    """
    seen: dict[Place, Tensor] = {}

    def remember(place: Place, result: Tensor) -> Tensor:
        seen[place] = result.clone()
        return result

    def run(watcher: Callable[[Place, Tensor], Tensor]) -> Tensor:
        with seeded(0), torch.no_grad():
            return outputs_under(watcher)

    def decides(candidate: Place) -> bool:
        rotated = seen[candidate].roll(1, 1)
        try:
            outputs = run(lambda place, old: rotated.clone() if place == candidate else old)
        except Exception:  # The tensor was something else that happens to have this shape.
            return False
        return _follows(outputs, rotated)

    outputs = run(remember)
    candidates = [place for place, values in seen.items() if _follows(outputs, values)]
    tap = next(filter(decides, candidates[-LAST_CANDIDATES:]), None)
    return (tap, seen[tap]) if tap and not seen[tap].equal(outputs) else (None, outputs)


def _follows(outputs: Tensor, scores: Tensor) -> bool:
    """Whether no class with a lower score has a higher output, and some output differs."""
    rises = outputs.nan_to_num(0, HUGE, -HUGE).gather(1, scores.argsort(dim=1, stable=True)).diff()
    return bool((rises >= 0).all() and (rises > 0).any())
