"""Learns what a model is from a few passes: its classes, randomness, gradient and size."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.models.batches import in_batches
from harness.models.classifier import Classifier
from harness.models.devices import batch_size
from harness.models.gradients import gradient_if_any
from harness.records.errors import InputError, describe
from harness.storage.seeds import seeded

LayerHook = Callable[[str, nn.Module, tuple[Any, ...], Any], None]

# From this many values or multiplications, an image is costly enough for the checks to take fewer.
LARGE_IMAGE, LARGE_MODEL = 2**14, 10**9
# Further calls that look for a draw which is made once per call, and may seldom show.
CALLS_IF_IT_DRAWS, CALLS_OTHERWISE = 64, 12
# Copies of an image vary this many times more between calls than within one, if they share a draw.
SHARED_VARIANCE_RATIO = 4


@contextmanager
def watching(module: nn.Module, hook: LayerHook) -> Iterator[None]:
    """Calls `hook(name, layer, inputs, output)` after every layer that runs."""
    with ExitStack() as hooks:
        for name, layer in module.named_modules():
            if not isinstance(layer, torch.jit.ScriptModule):
                hooks.enter_context(layer.register_forward_hook(partial(hook, name)))
        yield


def inspected(model: Classifier, examples: Tensor) -> Classifier:
    """The model with its profile filled in."""
    examples = examples[:16].to(model.device)
    examples = examples if len(examples) > 1 else examples.repeat(2, 1, 1, 1)
    with seeded(0):
        sizes = _sizes(model, examples[:2])
    is_costly = examples[0].numel() >= LARGE_IMAGE or sizes["multiplications"] >= LARGE_MODEL
    examples = examples[: 2 if is_costly else 16]
    noise = torch.rand(examples.shape, generator=torch.Generator().manual_seed(0)).to(model.device)
    # Blends come near decision boundaries, where even a model that votes shows its randomness.
    images = torch.cat([examples, (examples + examples.roll(1, 0)) / 2, (examples + noise) / 2])
    with seeded(0):
        before = _generator_states(model.device)
        outputs = model.predict(images)
        draws = _generator_states(model.device) != before
    _refuse_one_probability(outputs)
    varying = images[_differing(outputs, _first_draw(model, images))]
    repeatable = not len(varying)
    with seeded(1):
        if repeatable:
            varying = _varying_images(model, images, outputs, draws, is_costly)
        shares_draws = bool(len(varying)) and _shares_draws(model, varying[:1], is_costly)
    profile = replace(
        model.profile,
        classes=outputs.shape[1] - model.rejects,
        random=bool(len(varying)),
        shares_draws=shares_draws,
        repeatable=repeatable,
        batch_dependent=repeatable and _depends_on_batch(model, images, outputs, not len(varying)),
        **sizes,
    )
    profile = replace(profile, batch_size=batch_size(model.device, profile))
    model = model.but(profile=profile)
    if profile.batch_dependent:
        outputs = _alone(model, images)
    with seeded(0):
        differentiable = _has_gradient(model, images[:2])
    return model.but(
        profile=replace(profile, differentiable=differentiable, outputs=outputs.cpu().numpy())
    )


@torch.no_grad()
def _sizes(model: Classifier, images: Tensor) -> dict[str, Any]:
    largest, multiplications, last = images[0].numel(), 0, None

    def measure(name: str, layer: nn.Module, _: Any, output: Any) -> None:
        nonlocal largest, multiplications, last
        if not isinstance(output, Tensor):
            return
        largest = max(largest, output.numel() // len(images))
        if weights := sum(each.numel() for each in layer.parameters(recurse=False)):
            last = name
            positions = output[0, 0].numel() if output.ndim == 4 else 1
            if isinstance(layer, nn.Linear):  # It may run on every token.
                positions = max(1, output[..., 0].numel() // len(images))
            multiplications += weights * positions

    with watching(model.module, measure):
        model(images)
    return {
        "largest_activation": largest,
        "multiplications": multiplications,
        "weights": sum(each.numel() for each in model.parameters()),
        "last_weighted_layer": last,
    }


def _first_draw(model: Classifier, images: Tensor) -> Tensor:
    with seeded(0):
        return model.predict(images)


def _differing(outputs: Tensor, others: Tensor, tolerance: float = 1e-6) -> Tensor:
    floor = tolerance * float(outputs.nan_to_num(0, 0, 0).abs().max())
    return ~outputs.isclose(others, 0, floor, equal_nan=True).all(1)


def _refuse_one_probability(outputs: Tensor) -> None:
    one_output = outputs.shape[1] == 2 and not outputs[:, 0].any()
    if one_output and outputs.min() >= 0 and 0.5 < outputs.max() <= 1:
        raise InputError(
            "the model's one output stays in [0, 1] like a probability, but is read as a logit. "
            "Return the logit from before the sigmoid, or both of 1 - p and p"
        )


def _varying_images(
    model: Classifier, images: Tensor, outputs: Tensor, draws: bool, is_costly: bool
) -> Tensor:
    """The images whose outputs are first seen to change between calls. None may.

    A model that leaves the global generators alone may still count its calls, or have its own.
    """
    calls = CALLS_IF_IT_DRAWS if draws else CALLS_OTHERWISE
    calls //= 16 if is_costly else 1
    if calls and not draws:
        outputs = model.predict(images := images[-4:])
    for _ in range(calls):
        if (changed := _differing(outputs, model.predict(images))).any():
            return images[changed]
    return images[:0]


def _generator_states(device: torch.device) -> list[object]:
    on_device = [] if device.type != "cuda" else [torch.cuda.get_rng_state(device)]
    tensors = [state.numpy().tobytes() for state in (torch.get_rng_state(), *on_device)]
    return [*tensors, random.getstate(), [np.asarray(p).tobytes() for p in np.random.get_state()]]


def _shares_draws(model: Classifier, image: Tensor, is_costly: bool) -> bool:
    """Whether one draw serves a whole call, by an analysis of variance on copies of an image."""
    copies, calls = (4, 6) if is_costly else (8, 16)
    draws = torch.stack([model.predict(image.repeat(copies, 1, 1, 1)) for _ in range(calls)])
    draws = draws.nan_to_num(0, 0, 0).cpu().double()
    between, within = copies * draws.mean(1).var(0).sum(), draws.var(1).mean(0).sum()
    return bool(between >= SHARED_VARIANCE_RATIO * within)


def _depends_on_batch(model: Classifier, images: Tensor, outputs: Tensor, is_fixed: bool) -> bool:
    """Whether an image's outputs change with the other images, or with their number.

    A batch of the same shape rounds alike and draws alike, so there any change counts.
    """
    kept = len(images) // 3
    among_copies = _first_draw(model, images[-kept:].repeat(3, 1, 1, 1))
    if _differing(outputs[-kept:], among_copies[-kept:], 1e-5).any():
        return True
    if not is_fixed:
        return False
    rows = slice(1, None, max(3, len(images) // 6))
    try:
        alone = torch.cat([model.predict(image) for image in images[rows].split(1)])
    except Exception:  # It may only be careless with a dimension of size 1.
        return False
    return int(_differing(outputs[rows], alone, 0.02).sum()) >= 2


def _alone(model: Classifier, images: Tensor) -> Tensor:
    try:
        return _first_draw(model, images)
    except Exception as error:
        raise InputError(
            "the model's answer for an image depends on the rest of the batch, so it is judged one "
            f"image at a time, and then it fails: {describe(error)}. Look for a batch norm "
            "without running statistics"
        ) from error


def _has_gradient(model: Classifier, images: Tensor) -> bool:
    gradient = partial(gradient_if_any, lambda batch: model(batch).amax(1))
    try:
        return all(each is not None for each in in_batches(gradient, images, len(images)))
    except Exception:
        return True  # The attacks that need it then fail, with the reason.
