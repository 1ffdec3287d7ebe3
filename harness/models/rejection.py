"""A model that may reject has one more output, after its classes, which wins when it does."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from harness.models.outputs import class_outputs, logits_of_probabilities


def with_rejection(outputs: Tensor, excess: Tensor, unit: float = 1.0) -> Tensor:
    """Adds the output that is the largest exactly where `excess` is positive."""
    top = outputs.amax(1)
    # A score at its threshold is accepted for sure, and a far one must not dwarf the classes.
    column = top + unit * torch.asinh(excess.masked_fill(excess == 0, -1))
    just_above = top.detach().nextafter(torch.full_like(top, math.inf))
    column = column.where(~(excess > 0), column.maximum(just_above))
    return torch.cat([outputs, column[:, None]], 1)


def excess_of(outputs: Tensor) -> Tensor:
    """The lead of the last output over all others: positive for a rejected image."""
    return outputs[:, -1] - outputs[:, :-1].amax(1)


class Shares(nn.Module):
    """Outputs that are probabilities in all but form: rounded, only the top few, or in percent."""

    def __init__(self, whole: float) -> None:
        super().__init__()
        self.whole = whole

    @classmethod
    def of(cls, outputs: Tensor) -> Self | None:
        """None for logits. As logits, values in [0, 1] could never be confident."""
        sums = outputs.sum(1)
        if outputs.min() < 0 or not sums.isfinite().all():
            return None
        if outputs.max() <= 1:
            return cls(1)
        if abs(sums.max() - 100) <= 2:
            return cls(100)
        return cls(round(float(sums.median()))) if sums.max() <= 1.02 * sums.min() else None

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs / self.whole


class Readout(nn.Module):
    """A model as its detector is given it: pixels in, one output for each class out."""

    anchor: Tensor

    def __init__(
        self,
        module: nn.Module,
        network_path: str,
        classes: int,
        to_probabilities: Callable[[Tensor], Tensor] | None,
    ) -> None:
        super().__init__()
        self.module, self.network_path, self.classes = module, network_path, classes
        self.to_probabilities = to_probabilities
        self.register_buffer("anchor", torch.empty(0), persistent=False)

    @property
    def network(self) -> nn.Module:
        return self.module.get_submodule(self.network_path)

    def forward(self, images: Any) -> Any:
        return self._answer(images, lambda outputs: outputs)

    def probabilities(self, images: Any) -> Any:
        return self._answer(images, self.to_probabilities or (lambda outputs: outputs.softmax(1)))

    def doubt(self, outputs: Tensor) -> Tensor:
        """The log-odds against the top class, which do not saturate as its probability does."""
        if isinstance(self.to_probabilities, Shares):  # The other classes' may not add up.
            return -torch.logit(self.to_probabilities(outputs).amax(1), 1e-7)
        if self.to_probabilities:
            outputs = logits_of_probabilities(self.to_probabilities(outputs))
        top, place = outputs.max(1, keepdim=True)
        return outputs.scatter(1, place, -math.inf).logsumexp(1) - top[:, 0]

    def _answer(self, images: Any, read: Callable[[Tensor], Tensor]) -> Any:
        """In the form and on the device of the question."""
        given = torch.as_tensor(images)
        # A copy, because some models work on their input in place.
        pixels = given.to(self.anchor.device, torch.float32).clone()
        answer = read(class_outputs(self.module(pixels), len(given), self.classes))
        return answer.to(given.device) if isinstance(images, Tensor) else answer.numpy(force=True)


class Rejecting(nn.Module):
    """Rejects an image whose score is above `threshold`: its `detector`'s, or else its doubt.

    `scale` is a typical distance of a score from the threshold, and `unit` one between outputs.
    They make the new output comparable with the others, and change no decision.
    """

    # Where the model is inside it.
    INSIDE = "model.module"

    def __init__(self, model: Readout, detector: nn.Module | None, takes_log: bool) -> None:
        super().__init__()
        self.model, self.detector, self.takes_log = model, detector, takes_log
        self.threshold, self.scale, self.unit = 0.0, 1.0, 1.0

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(images)
        # Beside the new output, attacks could no longer tell that they are probabilities.
        shown = logits_of_probabilities(outputs) if self.takes_log else outputs
        return with_rejection(shown, self.excess(images, outputs), self.unit)

    def scores(self, images: Tensor, outputs: Tensor | None = None) -> Tensor:
        if self.detector is None:
            return self.model.doubt(self.model(images) if outputs is None else outputs)
        scores: Tensor = self.detector(images, self.model)
        return scores

    def excess(self, images: Tensor, outputs: Tensor | None = None) -> Tensor:
        return (self.scores(images, outputs) - self.threshold) / self.scale


class Alarm(nn.Module):
    """Only whether it rejects, as one logit."""

    def __init__(self, whole: Rejecting) -> None:
        super().__init__()
        self.whole = whole

    def forward(self, images: Tensor) -> Tensor:
        return self.whole.excess(images)[:, None]


class SomeOutputs(nn.Module):
    """The outputs at `places`, of a module that has `width` of them."""

    def __init__(self, module: nn.Module, places: Sequence[int], width: int) -> None:
        super().__init__()
        self.module, self.places, self.width = module, list(places), width

    def forward(self, images: Tensor) -> Tensor:
        return class_outputs(self.module(images), len(images), self.width)[:, self.places]
