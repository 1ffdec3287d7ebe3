"""A user's or a plugin's detector, as a module that gives one score for each image."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from harness.components.configured import Configured
from harness.components.local_code import NamedCallable
from harness.models.feeds import FEEDS
from harness.models.rejection import Readout
from harness.records.errors import InputError, describe


class Detector(nn.Module):
    """Calls `score(images)` or `score(images, model)`. One with no arguments makes such a score."""

    def __init__(self, named: Configured | NamedCallable) -> None:
        super().__init__()
        if isinstance(named, Configured):
            score: Any = partial(named.target, **dict(named.options))
        elif isinstance(score := named.function, type) or _takes_nothing(score):
            try:
                score = score()
            except Exception as error:
                raise _fault(f"calling {named.name} failed: {describe(error)}") from error
            if not callable(score):
                raise _fault(f"expected {named.name} to take images, or to return what does")
        self.score: Callable[..., Any] = score
        required = [each for each in _positional(score) if each.default is each.empty]
        self.takes_model, self.feed = len(required) > 1, FEEDS[0]

    def forward(self, images: Tensor, model: Readout) -> Tensor:
        found = self.score(self.feed.of(images.clone()), *[model] * self.takes_model)
        scores = torch.as_tensor(found).to(images.device, torch.float32)
        if scores.numel() != len(images):
            shape = tuple(scores.shape)
            raise _fault(f"expected one score for each of {len(images)} images, found {shape}")
        return scores.reshape(len(images))

    @torch.enable_grad()
    def choose_feed(self, images: Tensor, model: Readout) -> None:
        """Settles on the first form of images that it accepts."""
        errors: list[Exception] = []
        for self.feed in FEEDS:
            try:
                self(images[:2].clone().requires_grad_(), model)
            except (InputError, MemoryError, torch.OutOfMemoryError):
                raise
            except Exception as error:
                errors.append(error)
            else:
                return
        *_, as_tensor, as_array = errors
        raise _fault(
            f"the detector fails. Given a torch tensor: {describe(as_tensor)}. "
            f"Given a NumPy array: {describe(as_array)}"
        ) from as_tensor


def _fault(message: str) -> InputError:
    return InputError(message, option="reject")


def _positional(function: Any) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):  # Compiled code does not say, so it takes the images.
        return [inspect.Parameter("images", inspect.Parameter.POSITIONAL_ONLY)]
    places = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    return [
        each.replace(kind=places[0], default=None) if each.kind is each.VAR_POSITIONAL else each
        for each in signature.parameters.values()
        if each.kind in (*places, each.VAR_POSITIONAL)
    ]


def _takes_nothing(function: Any) -> bool:
    return not _positional(function)
