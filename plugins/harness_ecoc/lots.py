"""Layerwise origin-target synthesis (Rozsa et al.): give an image another class's features."""

import hashlib
from itertools import islice
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness import NORMS, Data, InputError, Number, Setting, Split, Task, attack, margin
from harness_ecoc.logits import Logits


def _check(setting: Setting) -> None:
    if setting.options.layer is not None:
        setting.model.at(setting.options.layer)
    assert setting.targets is not None
    for target in setting.targets.unique().tolist():
        target_images(setting.data, target, 1)


@attack(norms=("l2",), kind="minimal", goals=("targeted",), reads_data=True, check=_check)
def lots(
    task: Task,
    *,
    layer: str | None = None,
    steps: PositiveInt = 2000,
    step_size: Annotated[Number, Field(gt=0)] = 1 / 255,
    examples: PositiveInt = 50,
) -> Tensor:
    """Moves a layer's output, by default the logits, toward its mean over the target class."""
    assert task.data is not None and task.targets is not None
    logits = Logits.of(task.model, task.images)
    view = logits.view if layer is None else task.model.at(layer)
    steering = task.steering(view)
    # Only the logits tell the decision. Any other layer needs a second pass for it.
    whole = None if layer is None else task.steering()
    classes, places = task.targets.unique(return_inverse=True)
    chosen = (target_images(task.data, each, examples) for each in classes.tolist())
    means = torch.stack([view.predict(each).mean(0) for each in chosen])

    def loss(features: Tensor, places: Tensor) -> Tensor:
        return squared_distance(features, means[places])

    found, images = task.images.clone(), task.images
    rows = torch.arange(len(found), device=found.device)
    for step in range(steps + 1):
        features, gradient = steering.gradient(images, loss, places[rows])
        outputs = logits.decode(features) if whole is None else whole(images)
        crossed = margin(outputs, task.targets[rows], targeted=True) > 0
        checks = step % steering.steps_between_checks == 0 or step == steps
        if not checks:
            gradient = gradient * ~crossed.view(-1, 1, 1, 1)  # They wait where they are.
        elif crossed.any():
            done = crossed.masked_scatter(crossed, task.confirmed(images[crossed], rows[crossed]))
            found[rows[done]] = images[done]
            rows, images, gradient = rows[~done], images[~done], gradient[~done]
        if not len(rows):
            break
        images = stepped(images, gradient, step_size)
    return found


def squared_distance(features: Tensor, target: Tensor) -> Tensor:
    return (features - target).square().sum(1)


def stepped(images: Tensor, gradient: Tensor, step_size: float) -> Tensor:
    """The pixel with the largest gradient moves by `step_size`, and the others in proportion."""
    largest = NORMS["linf"].size(gradient).clamp(min=1e-37).view(-1, 1, 1, 1)
    return (images - step_size * (gradient / largest)).clamp_(0, 1)


def target_images(data: Data, target: int, count: int) -> Tensor:
    """Up to `count` random images of a class, none of them attacked or a copy of one that is.

    They are training images, or where there are none, the test images outside the sample.
    """
    source = data.train if data.has_train else data.test
    # Results are cached across sample sizes, so beside a training split all test images are barred.
    barred = set(np.flatnonzero(data.test.labels == target).tolist())
    if not data.has_train:
        barred &= set(data.attacked)
    contents = {_content(data.test, place) for place in barred}
    members = np.flatnonzero(source.labels == target)
    candidates = np.random.default_rng(target).permutation(members).tolist()
    chosen = list(islice((at for at in candidates if _content(source, at) not in contents), count))
    if not chosen:
        where = (
            "the training images, test images aside" if data.has_train else "the unattacked images"
        )
        raise InputError(
            f"lots needs images of the target class {target}, and there are none among {where}. "
            "Name a source that has some in data.train"
        )
    return source.take(chosen)


def _content(split: Split, place: int) -> bytes:
    return hashlib.sha256(split.take([place]).numpy().tobytes()).digest()
