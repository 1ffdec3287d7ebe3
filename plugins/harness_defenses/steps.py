"""A defense that changes the images before the model sees them."""

from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn


class Preprocessed(nn.Module):
    def __init__(self, step: Callable[[Tensor], Tensor], model: nn.Module) -> None:
        super().__init__()
        self.step, self.model = step, model

    def forward(self, images: Tensor) -> Any:
        return self.model(self.step(images))


def through_numpy(images: Tensor, *, step: Callable[[NDArray[Any]], NDArray[Any]]) -> Tensor:
    """Runs a NumPy step. Its gradient is zero, as that of rounding is, so that attacks still run.

    Passing the gradient straight through would be an attacker's estimate, and is left to attacks.
    """
    changed = torch.from_numpy(step(images.float().numpy(force=True))).to(images)
    return changed + 0 * images if images.requires_grad else changed
