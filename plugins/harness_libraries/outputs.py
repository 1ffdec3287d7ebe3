"""What a library is shown of a model: its outputs, in the form that the attack was written for."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from harness import Task
from harness.search import are_probabilities, logits_of_probabilities
from harness_libraries.rows import Form, warn

Conversion = Callable[[Tensor], Tensor]
# How far below the top output a class of probability 0 is put.
IMPOSSIBLE = 100


class View(nn.Module):
    """A model whose outputs pass through `conversions`. Libraries may move it, not the model."""

    def __init__(self, task: Task, *conversions: Conversion) -> None:
        super().__init__()
        # A bound method, so that torch does not adopt the model as a part.
        self.conversions = (task.model.__call__, *conversions)
        # torchattacks reads the device from a parameter.
        self.anchor = nn.Parameter(task.images.new_empty(0), requires_grad=False)

    def forward(self, images: Tensor) -> Tensor:
        values = images
        for convert in self.conversions:
            values = convert(values)
        return values.to(images.device)


def shown(task: Task, form: Form, classes: Tensor | None) -> View:
    """No conversion changes a decision, or the scale of the logits. `classes` picks columns."""
    conversions = _conversions(task, form)
    if classes is not None:
        conversions.append(lambda outputs: outputs[:, classes])
    return View(task, *conversions)


def _conversions(task: Task, form: Form) -> list[Conversion]:
    if form == "unchanged":
        return []
    sample = task.model.profile.clean_outputs  # Already known, so the cost stays the library's.
    if form == "probabilities":
        return [] if are_probabilities(sample) else [nn.Softmax(1)]
    shift = _centred if form == "logits" else _above_zero
    if are_probabilities(sample):
        warn(task, "the outputs are a probability distribution, so the library got their logarithm")
        return [logits_of_probabilities, shift]
    return [] if _are_ordinary_logits(sample) else [_finite, shift]


def _are_ordinary_logits(outputs: Tensor) -> bool:
    """Libraries count on logits that lie around zero, and on the top two meeting above it.

    Two logits meet on either side of zero by chance, and a lone one has a constant beside it.
    """
    around_zero = (outputs.topk(2).values.sum(1) > 0) & (outputs.amin(1) < 0)
    mostly = around_zero.float().mean() >= 0.5
    return outputs.shape[1] > 2 and bool(mostly and outputs.isfinite().all())


def _finite(outputs: Tensor) -> Tensor:
    floor = outputs.detach().amax(1, keepdim=True) - IMPOSSIBLE
    return torch.where(outputs.isneginf(), floor, outputs)


def _centred(outputs: Tensor) -> Tensor:
    """The mean is differentiated too, so that each class has a gradient of its own."""
    return outputs - outputs.mean(1, keepdim=True)


def _above_zero(outputs: Tensor) -> Tensor:
    return outputs + (1 - outputs.detach().amin(1, keepdim=True))
