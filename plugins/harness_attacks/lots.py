"""Layerwise origin-target synthesis (Rozsa et al.): give an image another class's features."""

import hashlib
from itertools import islice
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness import Data, InputError, Number, Setting, Split, Task, attack
from harness.search import NORMS, Criterion, Search, Work
from harness_ecoc.api import Logits


def _check(setting: Setting) -> None:
    if setting.options.layer is not None:
        setting.model.at(setting.options.layer)
    assert setting.targets is not None
    for target in setting.targets.unique().tolist():
        target_images(setting.data, target, 1)


def _work(setting: Setting) -> Work:
    options = setting.options
    assert setting.targets is not None
    # Each example takes a forward pass, as does each step on an inner layer: half a gradient.
    examples = options.examples * len(setting.targets.unique()) / 2
    return Work(1, options.steps * (1.5 if options.layer else 1), per_chunk=examples)


@attack(
    norms=("l2",), kind="minimal", goals=("targeted",), reads_data=True, check=_check, work=_work
)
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
    classes, aims = task.targets.unique(return_inverse=True)
    chosen = (target_images(task.data, each, examples) for each in classes.tolist())
    means = torch.stack([steering(each).mean(0) for each in chosen])

    def loss(_: Criterion, features: Tensor, aims: Tensor) -> Tensor:
        return squared_distance(features, means[aims])

    def margin(criterion: Criterion, outputs: Tensor) -> Tensor:
        return criterion.margin(outputs if whole else logits.decode(outputs))

    search = Search(task, steering=steering, margin=margin, aims=aims)
    for _ in search.steps(steps + 1):
        gradient = search.gradient(loss, search.state.aims, observed=not whole)
        if whole:
            search.observe(search.points, whole(search.points))
        if not search.checking:  # An image that is across waits there for the next check.
            gradient = gradient * (search.margins <= 0).view(-1, 1, 1, 1)
        search.points = stepped(search.points, gradient, step_size)
    return search.best.where(search.broken.view(-1, 1, 1, 1), task.images)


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
