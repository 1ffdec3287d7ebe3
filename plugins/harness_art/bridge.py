"""Runs an ART attack under this project's conventions."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from harness import Task

REQUIRES = {"art": "adversarial-robustness-toolbox>=1.20"}
ART_NORMS = {"linf": math.inf, "l2": 2}


def generate(name: str, task: Task, **options: Any) -> Tensor:
    """ART gets the box, the class count and real labels, or it would attack its own guesses."""
    from art.attacks import evasion
    from art.estimators.classification import PyTorchClassifier

    # The model is frozen and not a Sequential, so ART neither writes its gradients nor splits it.
    estimator = PyTorchClassifier(
        task.model,
        loss=nn.CrossEntropyLoss(),
        input_shape=tuple(task.images.shape[1:]),
        nb_classes=task.model.classes,
        clip_values=(0.0, 1.0),
        device_type="gpu" if task.images.is_cuda else "cpu",
    )
    method = getattr(evasion, name)(estimator, targeted=task.targeted, **options)
    goals = nn.functional.one_hot(task.goals, task.model.classes).float()
    return torch.from_numpy(method.generate(task.images.cpu().numpy(), goals.cpu().numpy()))
