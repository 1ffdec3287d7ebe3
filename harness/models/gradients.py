"""Tells a model that has no gradient from one whose gradient fails."""

import re
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

# How torch says that a step, such as one through NumPy, cannot be differentiated.
NO_DERIVATIVE = re.compile(
    r"requires? grad|derivative for .* not implemented|autograd formula|automatic differentiation"
    r"|must implement .* backward|[Ii]nference tensors cannot be saved"
)


@torch.enable_grad()
def gradient_if_any(loss: Callable[[Tensor], Tensor], images: Tensor) -> Tensor | None:
    """The gradient of the summed loss, or None if the model has none. Other errors are raised."""
    images = images.detach().clone().requires_grad_()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*an autograd kernel was not registered")
            return torch.autograd.grad(loss(images).sum(), images, allow_unused=True)[0]
    except (RuntimeError, BufferError) as error:
        if NO_DERIVATIVE.search(str(error)):
            return None
        raise
