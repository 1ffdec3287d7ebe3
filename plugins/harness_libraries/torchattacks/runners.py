"""Ways to call a torchattacks class under this project's conventions."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from harness import Task
from harness_libraries.api import Form, batch_limit, best_over_draws, shown
from harness_libraries.torchattacks.table import SQUARE

Arguments = dict[str, Any]


def plain(
    name: str,
    task: Task,
    arguments: Arguments,
    form: Form = "logits",
    batch_size: int | None = None,
) -> Tensor:
    if arguments.get("pixels") == 0:
        return task.images
    return _call(_method(name, shown(task, form), arguments), task, batch_size)


def above_zero(name: str, task: Task, arguments: Arguments) -> Tensor:
    """For losses that mask outputs with zeros, and so see no gradient from a negative one."""
    return plain(name, task, arguments, "positive logits")


def elastic_net(name: str, task: Task, arguments: Arguments) -> Tensor:
    """Its first step also moves its copy of the clean images, and they may leave the box."""
    return above_zero(name, task, arguments).clamp(0, 1)


def image_by_image(name: str, task: Task, arguments: Arguments) -> Tensor:
    """For attacks that make a large batch of each image, or that take only one."""
    return plain(name, task, arguments, batch_size=1)


def always_targeted(name: str, task: Task, arguments: Arguments) -> Tensor:
    """For JSMA, which without a target aims at the next of ten classes, whatever their number."""
    if not task.targeted:
        task = replace(task, targets=(task.labels + 1) % task.model.classes)
    return plain(name, task, arguments)


def with_true_labels(name: str, task: Task, arguments: Arguments) -> Tensor:
    """For losses that read an image's label as well as its target."""
    model = shown(task, "positive logits" if arguments.get("loss") == "margin" else "logits")
    method, found = _method(name, model, arguments), []
    for rows in torch.arange(len(task.images)).split(batch_limit(task)):
        if task.targeted:
            method.set_mode_targeted_by_function(lambda *_, at=rows: task.goals[at], quiet=True)
        found.append(method(task.images[rows], task.labels[rows]))
    return torch.cat(found)


def toward_likeliest(name: str, task: Task, arguments: Arguments) -> Tensor:
    """For attacks that aim at each wrong class in turn, likeliest first, up to `n_classes`."""
    return plain(name, task, _with_fewer_classes(arguments))


def among_likeliest(name: str, task: Task, arguments: Arguments) -> Tensor:
    """For attacks that take every class's gradient at each step. They are shown the likeliest."""
    count, arguments = 1 + arguments["n_target_classes"], _with_fewer_classes(arguments)
    if count >= task.model.classes or arguments.get("multi_targeted"):
        return plain(name, task, arguments)
    # The label comes first, whatever the model thinks of it.
    ranks = task.model.predict(task.images).scatter(1, task.labels[:, None], torch.inf)
    found = []
    for image, likeliest in zip(task.images.split(1), ranks.topk(count).indices, strict=True):
        model = shown(replace(task, images=image), classes=likeliest)
        found.append(_method(name, model, arguments)(image, task.labels.new_zeros(1)))
    return torch.cat(found)


def linearised(name: str, task: Task, arguments: Arguments) -> Tensor:
    """These divide by the gradient's length. Where that is 0 they have found nothing."""
    found = among_likeliest(name, task, arguments)
    return found.where(found.isfinite().flatten(1).all(1).view(-1, 1, 1, 1), task.images)


def ensemble(name: str, task: Task, arguments: Arguments) -> Tensor:
    fewer = _with_fewer_classes(arguments)
    method = _method(name, shown(task), fewer)
    members = method._autoattack.attacks
    for member in list(members):
        if member.attack == "FAB" and fewer["n_classes"] < task.model.classes:
            member.multi_targeted = True  # Or it would take the gradient of every class.
        if member.attack == "Square" and not SQUARE.fit(member, task):
            members.remove(member)
    if task.model.random:
        return best_over_draws(task, [partial(_call, member) for member in members])
    return _call(method, task)


def _with_fewer_classes(arguments: Arguments) -> Arguments:
    """The class's own arguments: it aims at `n_classes` - 1 wrong classes."""
    own = dict(arguments)
    count = 1 + own.pop("n_target_classes")
    if "n_classes" in own:
        own["n_classes"] = min(own["n_classes"], count)
    return own


def _method(name: str, model: nn.Module, arguments: Arguments) -> Any:
    import torchattacks

    return getattr(torchattacks, name)(model, **arguments)


def _call(method: Any, task: Task, batch_size: int | None = None) -> Tensor:
    if task.targeted:
        method.set_mode_targeted_by_label(quiet=True)
    size = batch_size or batch_limit(task)
    batches = zip(task.images.split(size), task.goals.split(size), strict=True)
    return torch.cat([method(images, goals) for images, goals in batches])
