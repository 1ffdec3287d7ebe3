"""Ways to call an ART attack under this project's conventions."""

import contextlib
import tempfile
from typing import Any
from unittest import mock

import numpy as np
import scipy.fft
import torch
from torch import Tensor, nn

from harness import LAST_HIDDEN, Task
from harness_art.bridge import Bridge, as_array, build, generate, logits, probabilities
from harness_art.starts import far_side

Arguments = dict[str, Any]


def plain(name: str, task: Task, arguments: Arguments) -> Tensor:
    return generate(build(name, task, arguments), task)


def on_logits(name: str, task: Task, arguments: Arguments) -> Tensor:
    """For attacks that refuse a model whose outputs are probabilities."""
    return generate(build(name, task, arguments, logits(task)), task)


def on_probabilities(name: str, task: Task, arguments: Arguments) -> Tensor:
    """For attacks that refuse any other model."""
    return generate(build(name, task, arguments, probabilities(task)), task)


def always_targeted(name: str, task: Task, arguments: Arguments) -> Tensor:
    """For JSMA, which takes any labels for targets, and without them draws wrong classes."""
    labels = {} if task.targeted else {"y": None}
    return generate(build(name, task, arguments), task, **labels)  # type: ignore[arg-type]


def ensemble(name: str, task: Task, arguments: Arguments) -> Tensor:
    method = build(name, task, arguments, logits(task))
    for member in method.attacks:
        _fit_member(member, task)
    return generate(method, task)


def universal(name: str, task: Task, arguments: Arguments) -> Tensor:
    """The inner attack gets the suite's threat, and each target gets a perturbation of its own."""
    method, found = build(name, task, arguments), task.images.clone()
    inner = method._get_attack(method.attacker)
    _fit_member(
        inner, task, targeted=task.targeted, norm=method.norm, eps=task.eps, eps_step=task.eps / 4
    )
    inner.set_params(**method.attacker_params or {})
    method._get_attack = lambda *_: inner
    groups = task.goals if task.targeted else torch.zeros_like(task.goals)
    for group in groups.unique():
        found[groups == group] = generate(method, task, groups == group)
    return found


def _fit_member(member: Any, task: Task, **threat: Any) -> None:
    """An attack that another one makes would draw progress bars and assume ten classes."""
    settings = {"verbose": False, "nb_grads": task.model.classes, **threat}
    member.set_params(**{key: settings[key] for key in settings if key in member.attack_params})


def evolved(name: str, task: Task, arguments: Arguments) -> Tensor:
    """These truncate to 8 bits, which can pass the budget by a step."""
    if not arguments["th"]:
        return task.images
    delta = task.norm.denoised(on_probabilities(name, task, arguments) - task.images)
    return task.images + task.norm.project(delta, task.eps)


def feature_adversaries(name: str, task: Task, arguments: Arguments) -> Tensor:
    """ART finds layers only in a Sequential, so it gets one that ends at the layer to match."""
    layer = LAST_HIDDEN if task.model.profile.last_weighted_layer is not None else None
    method = build(name, task, arguments, nn.Sequential(Bridge(task.model.but(layer=layer))))
    return generate(method, task, y=as_array(_starts(task)[0]))


def from_the_far_side(name: str, task: Task, arguments: Arguments) -> Tensor:
    """Without a start these draw noise from the clock, and noise rarely hits a target."""
    method, (starts, rows), found = build(name, task, arguments), _starts(task), task.images.clone()
    if rows.any():
        found[rows] = generate(method, task, rows, x_adv_init=as_array(starts[rows]))
    return found


def brendel_bethge(name: str, task: Task, arguments: Arguments) -> Tensor:
    """In a batch it mixes up the images' classes, and it always draws a progress bar."""
    method = build(name, task, arguments, logits(task))
    (starts, rows), found = _starts(task), task.images.clone()
    with mock.patch("tqdm.auto.trange", range):
        for row in rows.nonzero():
            found[row] = generate(method, task, row, starting_points=as_array(starts[row]))
    return found


def _starts(task: Task) -> tuple[Tensor, Tensor]:
    starts, found = far_side(task)
    if not found.all():
        task.notes["images_without_a_start"] = int((~found).sum())
    return starts, found


def geoda(name: str, task: Task, arguments: Arguments) -> Tensor:
    """It makes its basis with `numpy.mat`, which NumPy 2 lacks, unless the working folder has it.

    Its search for a noisy start never ends if noise is given the image's own class, so real images
    are the starts.
    """
    method, (starts, rows), found = build(name, task, arguments), _starts(task), task.images.clone()
    side = task.images.shape[-1]
    waves = scipy.fft.dct(np.eye(side), norm="ortho", axis=0)[: method.sub_dim]
    pending = iter(as_array(starts[rows])[:, None])
    method._find_random_adversarial = lambda **_: next(pending)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        np.save(f"2d_dct_basis_{method.sub_dim}_{side}.npy", np.kron(waves, waves).T)
        if rows.any():
            found[rows] = generate(method, task, rows)
    return found
