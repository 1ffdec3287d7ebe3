"""Builds ART's estimator and attacks around a task's model."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from harness import Classifier, Task, are_probabilities, import_library


def evasion() -> Any:
    return import_library("art").attacks.evasion


class Bridge(nn.Module):
    """The model as ART sees it. ART knows only CUDA and the CPU, and moves a model to its own."""

    def __init__(
        self, model: Classifier, convert: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        super().__init__()
        # A bound method, so that torch does not adopt the model as a part to move.
        self.outputs, self.convert = model.forward, convert or nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.convert(self.outputs(images))
        return outputs.to(images.device)


def logits(task: Task) -> Bridge:
    if not _gives_probabilities(task):
        return Bridge(task.model)
    return Bridge(task.model, lambda outputs: outputs.clamp(min=1e-37).log())


def probabilities(task: Task) -> Bridge:
    return Bridge(task.model, None if _gives_probabilities(task) else nn.Softmax(1))


def _gives_probabilities(task: Task) -> bool:
    return are_probabilities(task.model.predict(task.images[:8]))


def build(name: str, task: Task, arguments: dict[str, Any], model: nn.Module | None = None) -> Any:
    """The attack, on an estimator that knows the box, the class count and the device."""
    method = getattr(evasion(), name)
    from art.estimators.classification import PyTorchClassifier

    # The model is frozen and not a Sequential, so ART neither writes its gradients nor splits it.
    estimator = PyTorchClassifier(
        Bridge(task.model) if model is None else model,
        loss=nn.CrossEntropyLoss(),
        input_shape=tuple(task.images.shape[1:]),
        nb_classes=task.model.classes,
        clip_values=(0.0, 1.0),
        device_type="gpu" if task.images.is_cuda else "cpu",
    )
    return method(estimator, **arguments)


def generate(method: Any, task: Task, rows: Tensor | slice = slice(None), **more: Any) -> Tensor:
    """ART gets real labels or targets, or it would attack its own guesses."""
    goals = nn.functional.one_hot(task.goals[rows], task.model.classes).float()
    found = method.generate(as_array(task.images[rows]), **{"y": as_array(goals), **more})
    return torch.from_numpy(found).to(task.images)


def as_array(tensor: Tensor) -> NDArray[Any]:
    """A copy, since some of ART's attacks write to what they are given."""
    return tensor.numpy(force=True).copy()
