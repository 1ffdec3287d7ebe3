"""Random numbers for a search, from the task's generator and on its device."""

import torch
from torch import Tensor

from harness import Task


def uniform(task: Task, *shape: int) -> Tensor:
    return torch.rand(shape, generator=task.generator, device=task.images.device)
