"""What a builder returns, and what a defense declares about itself."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from torch import Tensor, nn

from harness.components.configured import Configured
from harness.components.progress import Progress
from harness.data.resizing import Resize

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Fitting:
    """What training is given: a way to show progress, and files that outlive an interruption."""

    progress: Progress = field(default_factory=Progress)
    # One new path for each stage of training, the same ones in the same order on every attempt.
    checkpoints: Iterator[Path | None] = field(default_factory=lambda: itertools.repeat(None))
    # The network as it will be judged: behind `preprocess`, and the suite's `scale` and the like.
    module: nn.Module | None = None


@dataclass(frozen=True)
class Model:
    """What a builder returns when a bare module does not say it all.

    `preprocess` runs before `network`, whose layers keep their own names. `fit` trains `network`
    in place, on its device, with the global generators seeded; its result is cached.
    `fit_gradients` is about how many images that takes a gradient of, for estimates of the time.
    A pretrained model may name its classes, each with comma-separated aliases that folders may go
    by, its `image_size`, and its `published_name`, which settles ties between sizes. `scale` is
    what a white pixel is to `network`, unless the suite says otherwise. `probabilities` reads
    them from its outputs, where a softmax would be wrong.
    """

    network: nn.Module
    preprocess: nn.Module | None = None
    fit: Callable[[Fitting], None] | None = None
    class_names: tuple[str, ...] | None = None
    image_size: Resize | None = None
    fit_gradients: int = 0
    published_name: str = ""
    scale: float = 1.0
    probabilities: Callable[[Tensor], Tensor] | None = None


@dataclass(frozen=True)
class DefenseTraits:
    gradient: bool = True
    random: bool = False


def defense(*, gradient: bool = True, random: bool = False) -> Callable[[Function], Function]:
    """Declares whether useful gradients pass through a defense, and whether it is random."""

    def mark(function: Function) -> Function:
        function.traits = DefenseTraits(gradient, random)  # type: ignore[attr-defined]
        return function

    return mark


def defense_traits(configured: Configured) -> DefenseTraits:
    return getattr(configured.target, "traits", DefenseTraits())
