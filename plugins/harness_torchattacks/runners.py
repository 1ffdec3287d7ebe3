"""Ways to call a torchattacks class under this project's conventions."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from harness import Task
from harness_libraries.api import batch_limit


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


def plain(
    name: str,
    task: Task,
    arguments: dict[str, Any],
    adapter: type[Adapter] = Adapter,
    batch_size: int | None = None,
) -> Tensor:
    if arguments.get("pixels") == 0:
        return task.images
    method, size = _method(name, adapter(task), arguments), batch_size or batch_limit(task)
    if task.targeted:
        method.set_mode_targeted_by_label(quiet=True)
    batches = zip(task.images.split(size), task.goals.split(size), strict=True)
    return torch.cat([method(images, goals) for images, goals in batches])


def above_zero(name: str, task: Task, arguments: dict[str, Any]) -> Tensor:
    """For losses that mask outputs with zeros, and so see no gradient where all are negative."""
    return plain(name, task, arguments, _lifted_if_negative(task))


def elastic_net(name: str, task: Task, arguments: dict[str, Any]) -> Tensor:
    """Its first step also moves its copy of the clean images, and they may leave the box."""
    return above_zero(name, task, arguments).clamp(0, 1)


def image_by_image(name: str, task: Task, arguments: dict[str, Any]) -> Tensor:
    """For attacks that make a large batch of each image, or that take only one."""
    return plain(name, task, arguments, batch_size=1)


def always_targeted(name: str, task: Task, arguments: dict[str, Any]) -> Tensor:
    """For JSMA, which without a target aims at the next of ten classes, whatever their number."""
    if not task.targeted:
        task = replace(task, targets=(task.labels + 1) % task.model.classes)
    return plain(name, task, arguments)


def with_true_labels(name: str, task: Task, arguments: dict[str, Any]) -> Tensor:
    """For losses that read an image's label as well as its target."""
    adapter = _lifted_if_negative(task) if arguments.get("loss") == "margin" else Adapter
    method, found = _method(name, adapter(task), arguments), []
    for rows in torch.arange(len(task.images)).split(batch_limit(task)):
        if task.targeted:
            method.set_mode_targeted_by_function(lambda *_, at=rows: task.goals[at], quiet=True)
        found.append(method(task.images[rows], task.labels[rows]))
    return torch.cat(found)


def _method(name: str, model: Adapter, arguments: dict[str, Any]) -> Any:
    import torchattacks

    return getattr(torchattacks, name)(model, **arguments)


def _lifted_if_negative(task: Task) -> type[Adapter]:
    return AboveZero if (task.model.predict(task.images[:8]) <= 0).all() else Adapter
