"""Disguises for the `masking` suite. They change no decision, so they add no robustness at all."""

from typing import Literal

from torch import Tensor, nn

import harness


class Disguised(nn.Module):
    def __init__(self, model: nn.Module, scale: float, output: str) -> None:
        super().__init__()
        self.model, self.scale, self.output = model, scale, output

    def forward(self, images: Tensor) -> Tensor:
        logits = self.scale * self.model(images)
        return logits.softmax(1) if self.output == "probabilities" else logits


def disguise(
    model: nn.Module, *, scale: float = 1, output: Literal["logits", "probabilities"] = "logits"
) -> nn.Module:
    """Scales the logits, and may turn them into probabilities."""
    return Disguised(model, scale, output)


@harness.hookimpl
def harness_defenses() -> dict[str, object]:
    return {"disguise": disguise}
