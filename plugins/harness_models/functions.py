"""A plain function from a batch of images to class scores or classes, as a module."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness import InputError, describe
from harness.search import FEEDS, Feed


class OnlyNames(InputError):
    pass


class Function(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function
        self.feed: Feed | None = None
        self.gives_classes = False

    def forward(self, images: Tensor) -> Any:
        output = self._scores(self.feed or self.choose_feed(images), images)
        if self.gives_classes and (output.float() % 1 != 0).any():
            raise InputError("the function returned class numbers at first, and now fractions")
        return output.long() if self.gives_classes else output

    @torch.enable_grad()
    def choose_feed(self, images: Tensor) -> Feed:
        """Settles for good on the first form that the function accepts."""
        errors: list[Exception] = []
        for feed in FEEDS:
            examples = images[:2].detach().clone().requires_grad_().clone()
            try:
                self.gives_classes = _are_classes(self._scores(feed, examples), len(examples))
            except (OnlyNames, MemoryError, torch.OutOfMemoryError):
                raise
            except Exception as error:
                errors.append(error)
            else:
                self.feed = feed
                return feed
        *_, as_tensor, as_array = errors
        raise InputError(
            f"the function fails on images of shape {'×'.join(map(str, images.shape[1:]))}. "
            f"Given a torch tensor: {describe(as_tensor)}. "
            f"Given a NumPy array: {describe(as_array)}"
        ) from as_tensor

    def _scores(self, feed: Feed, images: Tensor) -> Any:
        return _as_tensors(self.function(feed.of(images)), images.device)


def _as_tensors(output: Any, device: torch.device) -> Any:
    """Arrays and lists of rows become tensors. Several outputs stay apart."""
    if isinstance(output, Tensor):
        return output.to(device)
    if isinstance(output, Mapping):
        return {name: _as_tensors(each, device) for name, each in output.items()}
    if hasattr(output, "logits"):
        return _as_tensors(output.logits, device)
    if isinstance(output, tuple | list):
        parts = [_as_tensors(each, device) for each in output]
        are_rows = parts and all(isinstance(each, Tensor) and each.ndim < 2 for each in parts)
        return torch.stack(parts) if are_rows and isinstance(output, list) else tuple(parts)
    array = np.asarray(output)
    return (
        torch.from_numpy(array.copy()).float().to(device) if array.dtype.kind in "buif" else output
    )


def _are_classes(output: Any, count: int) -> bool:
    """Whether it has one whole number for each image. Otherwise it must hold scores."""
    if isinstance(output, Tensor):
        return output.numel() == count and bool((output.float() % 1 == 0).all())
    if not isinstance(output, tuple | np.ndarray | Mapping):
        raise InputError(f"expected it to return class scores, found {type(output).__name__}")
    if not isinstance(output, Mapping) and all(isinstance(each, str) for each in output):
        raise OnlyNames(
            "the function returns the name of a class for each image. Return the number of that "
            "class, or a score for each class",
            option="factory",
        )
    return False
