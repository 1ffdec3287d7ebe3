"""Learns what a model is from a few passes: its classes, randomness, gradient and size."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from harness.batches import in_batches, is_out_of_memory
from harness.devices import batch_size
from harness.errors import InputError
from harness.models.classifier import Classifier, Profile
from harness.seeds import seeded
from harness.storage.fingerprint import digest

LayerHook = Callable[[str, nn.Module, tuple[Any, ...], Any], None]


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
    examples = examples[: 16 if examples[0].numel() < 2**14 else 2].to(model.device)
    noise = torch.rand(examples.shape, generator=torch.Generator().manual_seed(0)).to(model.device)
    # Blends come near decision boundaries, where even a model that votes shows its randomness.
    images = torch.cat([examples, (examples + examples.roll(1, 0)) / 2, (examples + noise) / 2])
    largest, multiplications, last = images[0].numel(), 0, None

    def measure(name: str, layer: nn.Module, _: Any, output: Any) -> None:
        nonlocal largest, multiplications, last
        if not isinstance(output, Tensor):
            return
        largest = max(largest, output.numel() // 2)
        if weights := sum(each.numel() for each in layer.parameters(recurse=False)):
            last = name
            positions = output[0, 0].numel() if output.ndim == 4 else 1
            multiplications += weights * positions

    with seeded(0), torch.no_grad():
        with watching(model.module, measure):
            model(images[:2])
        outputs, *repeats = (model.predict(images) for _ in range(3))
    one_output = outputs.shape[1] == 2 and not outputs[:, 0].any()
    if one_output and outputs.min() >= 0 and 0.5 < outputs.max() <= 1:
        raise InputError(
            "the model's one output stays in [0, 1] like a probability, but is read as a logit. "
            "Return the logit from before the sigmoid, or both of 1 - p and p"
        )
    with seeded(0):
        gradient = _gradient(model, images)
    noise_floor = 1e-6 * float(outputs.nan_to_num(0, 0, 0).abs().max())
    profile = Profile(
        classes=outputs.shape[1],
        random=not all(each.allclose(outputs, 0, noise_floor, equal_nan=True) for each in repeats),
        differentiable=gradient is not None,
        batch_size=batch_size(model.device, 4 * largest),
        largest_activation=largest,
        multiplications=multiplications,
        last_weighted_layer=last,
        behaviour=digest([each.cpu().numpy() for each in (outputs, gradient) if each is not None]),
    )
    return model.but(profile=profile)


@torch.enable_grad()
def _gradient(model: Classifier, images: Tensor) -> Tensor | None:
    def of_batch(batch: Tensor) -> Tensor:
        batch = batch.clone().requires_grad_()
        return torch.autograd.grad(model(batch).amax(1).sum(), batch)[0]

    try:
        return torch.cat(in_batches(of_batch, images, len(images)))
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return None  # A NumPy step refuses the input, or the output is cut off from it.
