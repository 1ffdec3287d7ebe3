"""What an attack sees of a model when the threat gives it only scores or labels (rule 14)."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from harness.models.classifier import Classifier, Cost
from harness.threats.threat import Access


class Endpoint:
    """Answers queries. It remembers a fault of the model, which an attack might swallow."""

    def __init__(self, model: Classifier, access: Access) -> None:
        self._model, self._access = model, access
        self._fault: Exception | None = None

    def __call__(self, images: Tensor) -> Tensor:
        self.require_no_fault()
        try:
            return self._shown(self._model.predict(images.detach()))
        except Exception as error:
            self._fault = error
            raise

    def require_no_fault(self) -> None:
        if self._fault:
            raise self._fault

    def as_model(self, answer: Callable[[Tensor], Tensor]) -> Classifier:
        """A model with no layers, gradient or undefended twin, which passes images to `answer`."""
        profile = self._model.profile
        known = None if profile.outputs is None else self._shown(torch.tensor(profile.outputs))
        profile = replace(
            profile,
            class_order=None,
            batch_dependent=False,
            differentiable=False,
            last_weighted_layer=None,
            unguarded=None,
            outputs=None if known is None else known.numpy(),
        )
        return self._model.but(
            module=_Opaque(answer), network_path="", profile=profile, cost=Cost(), undefended=None
        )

    def _shown(self, outputs: Tensor) -> Tensor:
        if self._access == "scores":
            return outputs
        labels = torch.zeros_like(outputs).scatter_(1, outputs.argmax(1, keepdim=True), 1)
        return labels.masked_fill_(outputs.isnan().any(1, keepdim=True), torch.nan)


class _Opaque(nn.Module):
    def __init__(self, answer: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.forward = lambda images: answer(images)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A copy must not escape the count of queries."""
        return self
