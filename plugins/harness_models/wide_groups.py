"""Trains convolutions with wide groups one group at a time.

For their weights' gradient a CPU has only a slow kernel, and for the largest only a reference
one, which takes minutes where this takes seconds.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

WIDE_GROUP = 128


@contextmanager
def group_by_group(module: nn.Module) -> Iterator[None]:
    with ExitStack() as undo:
        for layer in module.modules():
            if type(layer) is nn.Conv2d and _has_wide_groups(layer):
                vars(layer)["forward"] = partial(_convolved, layer)
                undo.callback(vars(layer).pop, "forward")
        yield


def _has_wide_groups(layer: nn.Conv2d) -> bool:
    is_plain = layer.padding_mode == "zeros" and "forward" not in vars(layer)
    is_wide = layer.groups > 1 and layer.in_channels >= WIDE_GROUP * layer.groups
    return is_plain and is_wide and layer.weight.is_cpu


def _convolved(layer: nn.Conv2d, images: Tensor) -> Tensor:
    groups = zip(images.chunk(layer.groups, 1), layer.weight.chunk(layer.groups), strict=True)
    shape: Any = layer.stride, layer.padding, layer.dilation
    outputs = torch.cat([functional.conv2d(*each, None, *shape) for each in groups], 1)
    return outputs if layer.bias is None else outputs + layer.bias[:, None, None]
