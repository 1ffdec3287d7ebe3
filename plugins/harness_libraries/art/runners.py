"""Ways to call an ART attack under this project's conventions."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy.fft
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from harness import Task
from harness.search import LAST_HIDDEN
from harness_libraries.api import Form, best_over_draws, shown, warn
from harness_libraries.art.bridge import as_array, build, generate, one_hot_goals
from harness_libraries.art.poses import spatial as spatial
from harness_libraries.art.starts import far_side
from harness_libraries.art.table import SQUARE

Arguments = dict[str, Any]


def plain(name: str, task: Task, arguments: Arguments) -> Tensor:
    return generate(build(name, task, arguments), task)


def on_probabilities(name: str, task: Task, arguments: Arguments) -> Tensor:
    """For attacks that refuse any other model."""
    return generate(build(name, task, arguments, shown(task, "probabilities")), task)


def with_three_classes(
    name: str, task: Task, arguments: Arguments, form: Form = "logits"
) -> Tensor:
    """For attacks that take any two classes for a single output, and refuse them."""
    model, classes = shown(task, form), task.model.classes
    if classes == 2:
        model, classes = _WithSpareClass(model, form), 3
    return generate(build(name, task, arguments, model, classes), task)


class _WithSpareClass(nn.Module):
    """Adds a class that never wins."""

    def __init__(self, model: nn.Module, form: Form) -> None:
        super().__init__()
        self.model, self.never = model, 0.0 if form == "probabilities" else -torch.inf

    def forward(self, images: Tensor) -> Tensor:
        return nn.functional.pad(self.model(images), (0, 1), value=self.never)


def always_targeted(name: str, task: Task, arguments: Arguments) -> Tensor:
    """For JSMA, which takes any labels for targets, and without them draws wrong classes."""
    labels = {} if task.targeted else {"y": None}
    return generate(build(name, task, arguments), task, **labels)  # type: ignore[arg-type]


def deepfool(name: str, task: Task, arguments: Arguments) -> Tensor:
    method = build(name, task, arguments)
    _keep_to_likeliest(method, task)
    return generate(method, task)


def _keep_to_likeliest(method: Any, task: Task) -> None:
    """DeepFool mixes up the classes when `nb_grads` leaves some out, so it is shown only those."""
    if method.nb_grads >= task.model.classes:
        return
    names = ("max_iter", "epsilon", "nb_grads", "verbose")
    arguments = {name: getattr(method, name) for name in names}

    def alone(image: NDArray[Any]) -> Any:
        part = replace(task, images=torch.from_numpy(image).to(task.images))
        likeliest = task.model.predict(part.images)[0].topk(method.nb_grads).indices
        model = shown(part, classes=likeliest)
        return build("DeepFool", part, arguments, model, len(likeliest)).generate(image)

    method.generate = lambda x, **_: np.concatenate([alone(image) for image in x[:, None]])


def ensemble(name: str, task: Task, arguments: Arguments) -> Tensor:
    method = build(name, task, arguments)
    *adaptive, _, square = method.attacks
    for member in method.attacks:
        _fit_member(member, task)
    if task.model.random:
        warn(task, "DeepFool and Square were left out: one draw of a random model misleads them")
        return best_over_draws(task, [partial(generate, member) for member in adaptive])
    if not SQUARE.fit(square, task):
        method.attacks.remove(square)
    return generate(method, task)


def universal(name: str, task: Task, arguments: Arguments) -> Tensor:
    """The inner attack gets the suite's threat, and each target gets a perturbation of its own."""
    method, found = build(name, task, arguments), task.images.clone()
    inner = method._get_attack(method.attacker)
    threat = {"targeted": task.targeted, "norm": method.norm, "eps": task.eps}
    _fit_member(inner, task, method.attacker_params, **threat, eps_step=task.eps / 4)
    method._get_attack = lambda *_: inner
    groups = task.goals if task.targeted else torch.zeros_like(task.goals)
    for group in groups.unique():
        found[groups == group] = generate(method, task, groups == group)
    return found


def _fit_member(member: Any, task: Task, chosen: Arguments | None = None, **threat: Any) -> None:
    """An attack that another one makes knows neither the threat nor to draw no progress bar."""
    settings = {"verbose": False, **threat}
    member.set_params(**{key: settings[key] for key in settings if key in member.attack_params})
    member.set_params(**chosen or {})
    if "nb_grads" in member.attack_params:
        _keep_to_likeliest(member, task)


def evolved(name: str, task: Task, arguments: Arguments) -> Tensor:
    """These truncate to 8 bits, which can pass the budget by a step."""
    if not arguments["th"]:
        return task.images
    found = with_three_classes(name, task, arguments, "probabilities")
    delta = task.norm.denoised(found - task.images)
    return task.images + task.norm.project(delta, task.eps)


def sticker(name: str, task: Task, arguments: Arguments) -> Tensor:
    """Each image gets a patch of its own, and keeps the best of ART's random placements.

    What rotation or rounding puts outside a square of the threat's side is cut off.
    """
    arguments, found = dict(arguments), task.images.clone()
    placements = arguments.pop("placements")
    for row in range(len(found)):
        part, best = task[row : row + 1], -math.inf
        method = build(name, part, arguments)
        method.generate(as_array(part.images), one_hot_goals(method, part))
        for _ in range(placements):
            pasted = method.apply_patch(as_array(part.images), arguments["scale_max"])
            pasted = part.region.project(torch.from_numpy(pasted).to(found))
            if (margin := float(part.criterion.margin(task.model.predict(pasted)))) > best:
                found[row], best = pasted[0], margin
    return found


def feature_adversaries(name: str, task: Task, arguments: Arguments) -> Tensor:
    """ART finds layers only in a Sequential, so it gets one that ends at the layer to match."""
    layer = LAST_HIDDEN if task.model.profile.last_weighted_layer is not None else None
    features = shown(replace(task, model=task.model.but(layer=layer)), "unchanged")
    method = build(name, task, arguments, nn.Sequential(features))
    return generate(method, task, y=as_array(_starts(task)[0]))


def from_the_far_side(name: str, task: Task, arguments: Arguments) -> Tensor:
    """Without a start these draw noise from the clock, and noise rarely hits a target."""
    method, (starts, rows), found = build(name, task, arguments), _starts(task), task.images.clone()
    if rows.any():
        found[rows] = generate(method, task, rows, x_adv_init=as_array(starts[rows]))
    return found


def brendel_bethge(name: str, task: Task, arguments: Arguments) -> Tensor:
    """In a batch it mixes up the images' classes, and it always draws a progress bar."""
    import tqdm.auto as bars

    method = build(name, task, arguments)
    (starts, rows), found = _starts(task), task.images.clone()
    trange, bars.trange = bars.trange, range
    try:
        for row in rows.nonzero():
            found[row] = generate(method, task, row, starting_points=as_array(starts[row]))
    finally:
        bars.trange = trange
    return found


def _starts(task: Task) -> tuple[Tensor, Tensor]:
    starts, found = far_side(task)
    if not found.all():
        task.notes["images_without_a_start"] = int((~found).sum())
    return starts, found


def geoda(name: str, task: Task, arguments: Arguments) -> Tensor:
    """Its `generate` fails on NumPy 2 and writes to the working folder, so its steps are run here.

    Its search for a noisy start never ends if noise is given the image's own class, so real images
    are the starts.
    """
    method, (starts, rows), found = build(name, task, arguments), _starts(task), task.images.clone()
    side = task.images.shape[-1]
    waves = scipy.fft.dct(np.eye(side), norm="ortho", axis=0)[: method.sub_dim]
    basis = np.einsum("ux,vy->yxuv", waves, waves)
    method.sub_basis = basis.reshape(side**2, -1).astype(np.float32)
    method.clip_min, method.clip_max = method.estimator.clip_values
    labels = nn.functional.one_hot(task.labels, task.model.classes)
    for row in rows.nonzero():
        image, label, start = (as_array(each[row]) for each in (task.images, labels, starts))
        found[row] = torch.from_numpy(_geoda_steps(method, image, label, start)).to(found)
    return found


def _geoda_steps(method: Any, image: NDArray[Any], label: NDArray[Any], start: NDArray[Any]) -> Any:
    """By private names, since `generate` is the only public way to these steps."""
    bisected = partial(method._binary_search, image, label, tol=method.bin_search_tol)
    point, normal = bisected(start), np.zeros_like(image)
    for queries in method.q_opt_iter:
        normal = normal + method._black_grad_batch(point, queries, method.batch_size, label)[0]
        point = bisected(method._go_to_boundary(image, label, normal))
    return point.clip(0, 1)
