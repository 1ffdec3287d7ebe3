"""Runs a torchattacks attack under this project's conventions."""

from typing import Any

import torch
from torch import Tensor, nn

from harness import Task

REQUIRES = {"torchattacks": "torchattacks>=3.5.1"}
BATCH_SIZE = 128


class Adapter(nn.Module):
    """The model as torchattacks needs it: with a parameter to read the device from."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.model = task.model
        self.anchor = nn.Parameter(task.images.new_empty(0), requires_grad=False)

    def forward(self, images: Tensor) -> Tensor:
        outputs: Tensor = self.model(images)
        return outputs


class AboveZero(Adapter):
    """Lifts each row of outputs above zero, which changes no margin and no gradient."""

    def forward(self, images: Tensor) -> Tensor:
        outputs = super().forward(images).nan_to_num(neginf=-1e4)
        return outputs + (1 - outputs.detach().amin(1, keepdim=True))


def generate(name: str, task: Task, adapter: type[Adapter] = Adapter, **options: Any) -> Tensor:
    import torchattacks

    method = getattr(torchattacks, name)(adapter(task), **options)
    if task.targeted:
        method.set_mode_targeted_by_label(quiet=True)
    batches = zip(task.images.split(BATCH_SIZE), task.goals.split(BATCH_SIZE), strict=True)
    return torch.cat([method(images, goals) for images, goals in batches])
