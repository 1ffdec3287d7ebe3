"""The steps that turn the suite's pixels into the input that a network expects."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness.models.outputs import CLASS_TYPES, stated_entry


@dataclass(frozen=True)
class Adapter:
    """Pixels are resized, put in the model's channel order, preprocessed, and scaled."""

    size: tuple[int, ...] | None = None
    interpolation: str = "bilinear"
    blue_first: bool = False
    preprocess: nn.Module | None = None
    scale: float = 1.0
    output: int | str | None = None
    # What a class of -1 stands for, from a model that returns only a class.
    last_output: int | None = None

    def around(self, network: nn.Module) -> nn.Module:
        steps = [
            Resample(self.size, self.interpolation) if self.size else None,
            BlueFirst() if self.blue_first else None,
            self.preprocess,
            Scale(self.scale) if self.scale != 1 else None,
            network,
            Entry(self.output) if self.output is not None else None,
            MinusOneAs(self.last_output) if self.last_output else None,
        ]
        present = [step for step in steps if step is not None]
        return nn.Sequential(*present) if len(present) > 1 else network


class Resample(nn.Module):
    """Resizes as Pillow does. As two products it has a repeatable gradient on every device."""

    def __init__(self, size: tuple[int, ...], interpolation: str) -> None:
        super().__init__()
        self.size, self.mode = size, "bilinear" if interpolation == "bilinear" else "bicubic"

    def forward(self, images: Tensor) -> Tensor:
        if images.shape[2:] == self.size:
            return images
        down, across = (
            _resampling(old, new, self.mode).to(images)
            for old, new in zip(images.shape[2:], self.size, strict=True)
        )
        return down @ images @ across.T


@cache
@torch.inference_mode(False)
def _resampling(old: int, new: int, mode: str) -> Tensor:
    matrix: Tensor = functional.interpolate(
        torch.eye(old)[None, None], (new, old), mode=mode, antialias=True
    )
    return matrix[0, 0]


class BlueFirst(nn.Module):
    def forward(self, images: Tensor) -> Tensor:
        return images.flip(1)


class Scale(nn.Module):
    def __init__(self, white: float) -> None:
        super().__init__()
        self.white = white

    def forward(self, images: Tensor) -> Tensor:
        return images * self.white


class MinusOneAs(nn.Module):
    def __init__(self, place: int) -> None:
        super().__init__()
        self.place = place

    def forward(self, output: Any) -> Any:
        is_class = isinstance(output, Tensor) and output.dtype in CLASS_TYPES
        return output.long().masked_fill(output == -1, self.place) if is_class else output


class Entry(nn.Module):
    def __init__(self, key: int | str) -> None:
        super().__init__()
        self.key = key

    def forward(self, output: Any) -> Any:
        return stated_entry(output, self.key)
