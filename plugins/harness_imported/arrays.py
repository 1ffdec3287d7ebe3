"""Hands images to models that take NumPy arrays, and so have no gradient."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from harness import InputError

Layout = Literal["nchw", "nhwc"]


class WithoutGradient(nn.Module):
    def __init__(self, outputs: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.outputs = outputs

    def forward(self, images: Tensor) -> Tensor:
        return self.outputs(images.detach().cpu()).to(images.device)


def flattened(images: Tensor, layout: Layout | None) -> Tensor:
    if layout is None and images.shape[1] > 1:
        raise InputError(
            "the model takes each image as one row, which for colour images has two possible "
            "orders. Set layout to nhwc (pixel by pixel) or nchw (channel by channel)",
            option="layout",
        )
    return (images.movedim(1, -1) if layout == "nhwc" else images).flatten(1)


def as_rows(outputs: NDArray[Any]) -> Tensor:
    return torch.tensor(outputs, dtype=torch.float32).reshape(len(outputs), -1)
