"""Defenses that smooth each channel. Images are mirrored at their edges, as in SciPy and ART."""

from functools import cache, partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy.ndimage import gaussian_filter1d
from torch import Tensor, nn
from torch.nn import functional

from harness import Number, defense
from harness_defenses.steps import Preprocessed

Window = Annotated[int, Field(ge=1, le=15)]
# Pixels per run of the selection network: few enough for its working set to stay in the cache.
CPU_STRETCH = 2**15


@defense()
def median(model: nn.Module, *, size: Window = 3) -> nn.Module:
    """Replaces each pixel by the median of its window (Xu et al., 2018)."""
    return Preprocessed(partial(window_median, size=size), model)


@defense()
def gaussian_blur(
    model: nn.Module, *, sigma: Annotated[Number, Field(gt=0, le=100)] = 1.0
) -> nn.Module:
    """Blurs with a Gaussian of `sigma` pixels."""
    return Preprocessed(partial(_blurred, sigma=sigma), model)


def _blurred(images: Tensor, *, sigma: float) -> Tensor:
    matrices = (_blur_matrix(length, sigma, images.device) for length in images.shape[2:])
    down, across = (each.to(images.dtype) for each in matrices)
    return down @ (images @ across.T)


@cache
def _blur_matrix(length: int, sigma: float, device: torch.device) -> Tensor:
    blurred = gaussian_filter1d(np.eye(length, dtype=np.float32), sigma, axis=0)
    return torch.tensor(blurred, device=device)


def window_median(images: Tensor, *, size: int) -> Tensor:
    """With the batch laid out in one line, each place in the window is one contiguous slice."""
    height, width = images.shape[2:]
    padded = _mirrored(_mirrored(images, 2, size), 3, size)
    offsets = [down * padded.shape[3] + across for down in range(size) for across in range(size)]
    line = functional.pad(padded.flatten(), (0, offsets[-1]))
    medians: Tensor = _WindowMedian.apply(line, offsets)
    return medians.view(padded.shape)[:, :, :height, :width].contiguous()


def _mirrored(images: Tensor, axis: int, size: int) -> Tensor:
    places = np.pad(np.arange(images.shape[axis]), (size // 2, (size - 1) // 2), mode="symmetric")
    before, after = places[: size // 2], places[len(places) - (size - 1) // 2 :]
    edges = [[images.narrow(axis, int(place), 1) for place in side] for side in (before, after)]
    return torch.cat([*edges[0], images, *edges[1]], axis)


class _WindowMedian(torch.autograd.Function):
    """The gradient goes to the pixels that equal the median, in equal shares."""

    @staticmethod
    def forward(context: Any, line: Tensor, offsets: list[int]) -> Tensor:
        length = len(line) - offsets[-1]
        stretch = CPU_STRETCH if line.is_cpu else length
        window = [line[offset : offset + length].split(stretch) for offset in offsets]
        medians = torch.cat([_middle(list(values)) for values in zip(*window, strict=True)])
        context.save_for_backward(line, medians)
        context.offsets = offsets
        return medians

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        line, medians = context.saved_tensors
        places = [slice(offset, offset + len(medians)) for offset in context.offsets]
        # Written as floats, because a CPU is several times as slow with booleans.
        chosen = [torch.eq(line[place], medians, out=torch.empty_like(medians)) for place in places]
        share, spread = gradient / sum(chosen), torch.zeros_like(line)
        for place, mask in zip(places, chosen, strict=True):
            spread[place].addcmul_(mask, share)
        return spread, None


def _middle(values: list[Tensor]) -> Tensor:
    for low, high, needed in _selection_network(len(values)):
        first, second = values[low], values[high]
        if low in needed:
            values[low] = torch.minimum(first, second)
        if high in needed:
            values[high] = torch.maximum(first, second)
    return values[len(values) // 2]


@cache
def _selection_network(count: int) -> list[tuple[int, int, frozenset[int]]]:
    """The comparisons of Batcher's merge exchange sort that the middle value depends on."""
    top = 1 << (count - 1).bit_length() >> 1
    pairs, bit = [], top
    while bit:
        gap, side, span = bit, 0, top
        while gap > 0:
            pairs += [(low, low + gap) for low in range(count - gap) if low & bit == side]
            gap, side, span = span - bit, bit, span >> 1
        bit >>= 1
    network, needed = [], frozenset([count // 2])
    for low, high in reversed(pairs):
        if needed & {low, high}:
            network.append((low, high, needed))
            needed |= {low, high}
    return network[::-1]
