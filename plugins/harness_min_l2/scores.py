"""Class scores whose gradient says where the boundary is, whatever the model outputs."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from harness import Classifier, InputError, are_probabilities
from harness_ecoc.api import Logits

# The width of tanh, in typical bit logits. Any narrower, and too few bits have a gradient.
WIDEST_TANH, NARROWEST_TANH = 1.25, 0.125
SMALLEST_PROBABILITY = 1e-37


@dataclass(frozen=True)
class Scores:
    """`logits.view` is the model, cut off before whatever squashes its gradient."""

    logits: Logits
    takes_log: bool = False
    typical_bit: float = 0.0

    @classmethod
    def of(cls, model: Classifier, images: Tensor) -> Self:
        logits, probes = Logits.of(model, images), images[:8]
        outputs = logits.view.predict(probes)
        if logits.ecoc:
            return cls(logits, typical_bit=float(outputs.square().mean().sqrt()))
        if not are_probabilities(outputs):
            return cls(logits)
        # A softmax underflows to 0, where even its log has no gradient. Its input is better.
        for layer in reversed(model.layers[-8:]):
            try:
                before = model.at(layer).predict(probes)
            except InputError:  # The layer never runs.
                continue
            if before.shape == outputs.shape and before.softmax(1).allclose(outputs, atol=1e-5):
                return cls(Logits(model.at(layer), None))
        return cls(logits, takes_log=True)

    def __call__(self, outputs: Tensor, softness: float = 0.0) -> Tensor:
        """As softness goes from 0 to 1, an ECOC model's bits get farther from saturation."""
        if self.takes_log:
            return outputs.clamp(min=SMALLEST_PROBABILITY).log()
        if self.logits.ecoc:
            width = self.typical_bit
            low, high = max(1.0, NARROWEST_TANH * width), max(1.0, WIDEST_TANH * width)
            return self.logits.decode(outputs / (low * (high / low) ** softness))
        finite = outputs.isfinite()
        lowest = outputs.detach().masked_fill(~finite, torch.inf).amin(1, keepdim=True)
        return torch.where(finite, outputs, lowest.nan_to_num(0, 0, 0) - 1)
