"""Normalisation as a layer of the model, so that attacks and budgets stay in pixel space."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from harness import Data, InputError, Number, Options


class Normalization(Options):
    mean: tuple[Number, ...]
    std: tuple[Annotated[Number, Field(gt=0)], ...]

    @field_validator("mean", "std", mode="before")
    @classmethod
    def _one_or_many(cls, values: Any) -> Any:
        return [values] if isinstance(values, int | float | str) else values


class Normalize(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def normalizer(normalize: Normalization | None, data: Data) -> Normalize | None:
    if normalize is None:
        return None
    channels = data.shape[0]
    for name, values in normalize:
        if len(values) not in (1, channels):
            message = f"the images have {channels} channel(s), but {name} has {len(values)} values"
            raise InputError(message, option="normalize")
    if max(normalize.mean) > 1:
        message = "pixels are in [0, 1], so mean is at most 1. Divide mean and std by 255"
        raise InputError(message, option="normalize")
    return Normalize(normalize.mean, normalize.std)
