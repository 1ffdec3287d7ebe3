"""From bit logits to classes: the correlations, and the probabilities of equation 2."""

from typing import Literal

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from harness import InputError
from harness_ecoc.codebooks import checked

Activation = Literal["tanh", "logistic"]


class Ecoc(nn.Module):
    """A network that outputs bit logits, with its codebook. The output is the correlations."""

    codebook: Tensor

    def __init__(
        self, bits: nn.Module, codebook: ArrayLike, activation: Activation = "tanh"
    ) -> None:
        super().__init__()
        if activation not in ("tanh", "logistic"):
            raise InputError(f"expected the activation tanh or logistic, found {activation!r}")
        self.bits, self.activation = bits, activation
        self.register_buffer("codebook", torch.from_numpy(checked(codebook)))

    def forward(self, images: Tensor) -> Tensor:
        logits = self.bits(images)
        if not isinstance(logits, Tensor) or logits.shape[1:] != self.codebook.shape[1:]:
            found = tuple(logits.shape[1:]) if isinstance(logits, Tensor) else type(logits).__name__
            raise InputError(
                f"the codebook has {self.codebook.shape[1]} bits, so expected a tensor of that "
                f"many logits for each image; the network gives {found}",
                option="codebook",
            )
        return self.correlations(logits)

    def correlations(self, logits: Tensor) -> Tensor:
        """ρ = C·tanh(z), or B·sigmoid(z) with B the codebook in 0/1."""
        if self.activation == "tanh":
            return logits.tanh() @ self.codebook.T
        ones = self.codebook.clamp(min=0)
        # A codeword with more ones would otherwise always beat one that it contains.
        surplus = ones.sum(1) - ones.sum(1).min()
        return logits.sigmoid() @ ones.T - surplus / 2


def probabilities(correlations: Tensor) -> Tensor:
    """Equation 2. Where no correlation is positive it is undefined, and this is uniform."""
    positive = correlations.clamp(min=0)
    total = positive.sum(1, keepdim=True)
    return torch.where(total > 0, positive / total.clamp(min=1e-37), 1 / correlations.shape[1])
