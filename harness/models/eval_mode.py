"""Holds a user's model ready for attacks, and leaves it as it was found."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from torch import nn


@contextmanager
def keeping_modes(module: nn.Module) -> Iterator[None]:
    """Puts each part back in the mode, training or eval, that it was in."""
    modes = {part: part.training for part in module.modules()}
    try:
        yield
    finally:
        for part, training in modes.items():
            part.training = training


@contextmanager
def in_eval_mode(
    module: nn.Module, device: torch.device | None = None, dtype: torch.dtype | None = None
) -> Iterator[None]:
    """Holds a module in eval mode, frozen, as `dtype` on `device`; then puts it back as it was."""
    weights = {weight: (weight.data, weight.requires_grad) for weight in module.parameters()}
    slots = [
        (part, name, tensor)
        for part in module.modules()
        for named in (part.named_parameters, part.named_buffers)
        for name, tensor in named(recurse=False)
    ]
    try:
        for part, name, tensor in slots:
            if tensor not in weights:
                setattr(part, name, tensor.clone())
        for weight in weights:
            weight.requires_grad_(False)
        with keeping_modes(module):
            with suppress(NotImplementedError):  # An exported program has no modes.
                module.eval()
            module.to(device=device, dtype=dtype)
            yield
    finally:
        for weight, (data, requires_grad) in weights.items():
            weight.data = data
            weight.requires_grad_(requires_grad)
        for part, name, tensor in slots:  # On some devices, moving a weight replaces it.
            setattr(part, name, tensor)


@contextmanager
def weights_restored(module: nn.Module) -> Iterator[None]:
    """Undoes whatever an attack does to the model's modes and weights."""
    saved = [(each, each.detach().clone()) for each in (*module.parameters(), *module.buffers())]
    try:
        with keeping_modes(module):
            yield
    finally:
        for tensor, values in saved:
            if not tensor.equal(values):
                tensor.data.copy_(values)
