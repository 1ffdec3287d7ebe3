"""Class scores whose gradient says where the boundary is, whatever the model outputs."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from harness.search import Classifier, gradient_if_any, logits_of_probabilities
from harness_attacks.adaptive import scores as adaptive
from harness_attacks.adaptive.rebuilt import rebuild
from harness_attacks.adaptive.relaxed import Relaxation, relaxed
from harness_attacks.capture.graph import CaptureError
from harness_ecoc.api import Logits

# The width of tanh, in typical bit logits. Any narrower, and too few bits have a gradient.
WIDEST_TANH, NARROWEST_TANH = 1.25, 0.125
PROBE_IMAGES = 8


@dataclass(frozen=True)
class Scores:
    """`logits.view` is the model, cut off before whatever squashes its gradient."""

    logits: Logits
    takes_log: bool = False
    typical_bit: float = 0.0

    @classmethod
    def of(cls, model: Classifier, images: Tensor) -> Self:
        logits, probes = Logits.of(model, images), images[:PROBE_IMAGES]
        if logits.ecoc:
            bits = logits.view.predict(probes)
            return cls(logits, typical_bit=float(bits.square().mean().sqrt()))
        hidden = adaptive.Scores.of(model, probes)
        view = relaxed(model, Relaxation(tap=hidden.tap)) if hidden.tap else model
        with suppress(CaptureError):
            blend = 0.99 * probes.mean(0, keepdim=True)
            rebuilt = rebuild(model, hidden, torch.cat([blend, probes]))
            if rebuilt and "partly-blocked" not in rebuilt.slopes:
                gradient = gradient_if_any(lambda each: rebuilt.model(each)[:, 0], probes)
                if gradient is not None and gradient.any():
                    view, hidden = rebuilt.model, rebuilt.scores
        return cls(Logits(view, None), hidden.takes_log)

    def __call__(self, outputs: Tensor, softness: float = 0.0) -> Tensor:
        """As softness goes from 0 to 1, an ECOC model's bits get farther from saturation."""
        if self.takes_log:
            return logits_of_probabilities(outputs)
        if self.logits.ecoc:
            width = self.typical_bit
            low, high = max(1.0, NARROWEST_TANH * width), max(1.0, WIDEST_TANH * width)
            return self.logits.decode(outputs / (low * (high / low) ** softness))
        finite = outputs.isfinite()
        lowest = outputs.detach().masked_fill(~finite, torch.inf).amin(1, keepdim=True)
        return torch.where(finite, outputs, lowest.nan_to_num(0, 0, 0) - 1)
