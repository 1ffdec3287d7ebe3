"""Builds ART's estimator and attacks around a task's model."""

from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from harness import Task, import_library
from harness_libraries.api import shown


def evasion() -> Any:
    return import_library("art").attacks.evasion


def build(
    name: str,
    task: Task,
    arguments: dict[str, Any],
    model: nn.Module | None = None,
    classes: int | None = None,
) -> Any:
    """The attack, on an estimator that knows the box, the class count and the device."""
    method = getattr(evasion(), name)
    from art.estimators.classification import PyTorchClassifier

    # The model is frozen and not a Sequential, so ART neither writes its gradients nor splits it.
    estimator = PyTorchClassifier(
        shown(task) if model is None else model,
        loss=nn.CrossEntropyLoss(),
        input_shape=tuple(task.images.shape[1:]),
        nb_classes=classes or task.model.classes,
        clip_values=(0.0, 1.0),
        device_type="gpu" if task.images.is_cuda else "cpu",
    )
    return method(estimator, **arguments)


def generate(method: Any, task: Task, rows: Tensor | slice = slice(None), **more: Any) -> Tensor:
    goals = one_hot_goals(method, task, rows)
    found = method.generate(as_array(task.images[rows]), **{"y": goals, **more})
    return torch.from_numpy(found).to(task.images)


def one_hot_goals(method: Any, task: Task, rows: Tensor | slice = slice(None)) -> NDArray[Any]:
    """ART gets real labels or targets, or it would attack its own guesses."""
    return as_array(nn.functional.one_hot(task.goals[rows], method.estimator.nb_classes).float())


def as_array(tensor: Tensor) -> NDArray[Any]:
    """A copy, since some of ART's attacks write to what they are given."""
    return tensor.numpy(force=True).copy()
