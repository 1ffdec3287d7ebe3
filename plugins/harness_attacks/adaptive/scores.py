"""Finds scores worth climbing behind a model's output, which may be squashed or clipped."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class Scores:
    """Where a model's scores are: at `tap` or else the output, and whether to take their log."""

    tap: Call | None
    takes_log: bool

    @classmethod
    def of(cls, model: Classifier, probes: Tensor) -> "Scores":
        """The earliest tensor of a pass that decides the order of the classes.

        Each candidate is put to the test: its columns are rotated in mid-pass, and the output
        must follow. One member of an ensemble, or logits before added noise, would fail.
        """
        seen: dict[Call, Tensor] = {}

        def remember(call: Call, result: Tensor) -> Tensor:
            seen[call] = result.clone()
            return result

        def outputs_under(relaxation: Relaxation) -> Tensor:
            with seeded(0), torch.no_grad():
                return relaxed(model.in_own_order(), relaxation).outputs(probes)

        def decides(candidate: Call) -> bool:
            rotated = seen[candidate].roll(1, 1)
            swap = Relaxation(
                watcher=lambda call, old: rotated.clone() if call == candidate else old
            )
            try:
                return _follows(outputs_under(swap), rotated)
            except Exception:  # The tensor was something else that happens to have this shape.
                return False

        outputs = outputs_under(Relaxation(watcher=remember))
        candidates = [call for call, values in seen.items() if _follows(outputs, values)]
        tap = next(filter(decides, candidates[-LAST_CANDIDATES:]), None)
        if tap and not seen[tap].equal(outputs):
            return cls(tap, are_probabilities(seen[tap]))
        return cls(None, are_probabilities(outputs))

    def __call__(self, outputs: Tensor) -> Tensor:
        scores = logits_of_probabilities(outputs) if self.takes_log else outputs
        return scores.clamp(-HUGE, HUGE)

    def margin(self, criterion: Criterion, outputs: Tensor) -> Tensor:
        """Positive once the attack has won. A NaN output is neither the label nor the target."""
        return criterion.margin(self(outputs)).nan_to_num(-criterion.direction * HUGE)


def _follows(outputs: Tensor, scores: Tensor) -> bool:
    """Whether no class with a lower score has a higher output, and some output differs."""
    rises = outputs.nan_to_num(0, HUGE, -HUGE).gather(1, scores.argsort(dim=1, stable=True)).diff()
    return bool((rises >= 0).all() and (rises > 0).any())
