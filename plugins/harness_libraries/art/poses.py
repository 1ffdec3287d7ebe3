"""ART's grid of poses, under the threat `spatial`."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness import Task
from harness.search import decide
from harness_libraries.art.bridge import build


def spatial(name: str, task: Task, arguments: dict[str, Any]) -> Tensor:
    """ART picks one pose for all that it is given, so it gets one image at a time."""
    rows = range(len(task.images))
    return torch.cat([_chosen_pose(name, task[row : row + 1], arguments) for row in rows])


def _chosen_pose(name: str, task: Task, arguments: dict[str, Any]) -> Tensor:
    """By a private name, since ART has no public way to render a pose as the judge will.

    It shifts before it turns, and by cubic splines, so its own images lie outside the threat. It
    also takes its shifts as a percentage of the first two axes, channels included. So it is shown
    a blank whose side is the shift, and the model is asked about each pose that it picks.
    """
    pixels = int(task.transformation.limits(task.eps)["right"])
    blank, model = np.zeros((1, max(pixels, 1), max(pixels, 1), 1), np.float32), _Posed(task)
    budget = {"max_rotation": float(task.eps), "max_translation": 100 if pixels else 0}
    shown = replace(task, images=torch.from_numpy(blank).to(task.images))
    method = build(name, shown, arguments | budget, model, classes=2)
    method._perturb = model.strike
    method.generate(blank)
    model.strike(blank, method.attack_trans_x, method.attack_trans_y, method.attack_rot)
    return model.pose


class _Posed(nn.Module):
    """Answers for the task's one image in the last pose: class 1 if that is a success, else 0."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.task, self.pose = task, task.threat.unchanged(task.images)

    def strike(self, blank: Any, down: int, right: int, angle: float) -> Any:
        self.pose = self.pose.new_tensor([[angle, right, down]])
        return blank

    def forward(self, _: Tensor) -> Tensor:
        won = self.task.criterion.is_met(decide(self.task.ask(self.pose)))
        return nn.functional.one_hot(won.long(), 2).float()
