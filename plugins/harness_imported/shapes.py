"""Fits batches to a model that was saved for certain shapes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from harness import InputError


def require_shape(found: Sequence[int], expected: Sequence[object]) -> None:
    """`expected` is one image's shape, with anything but a number where any size will do."""
    sizes = [size if isinstance(size, int) else None for size in expected]
    if len(sizes) != len(found) or any(
        a not in (None, b) for a, b in zip(sizes, found, strict=True)
    ):
        wanted = "×".join(str(size or "any") for size in sizes)
        raise InputError(
            f"the model takes inputs of shape {wanted}, found {'×'.join(map(str, found))}. "
            "To resize the images, set data.size"
        )


def in_accepted_batches(
    model: Callable[[Tensor], Tensor], images: Tensor, least: int, most: int | None
) -> Tensor:
    """Splits batches that are too large, and fills those that are too small with copies."""
    outputs = []
    for batch in images.split(most or len(images)):
        filler = batch[:1].detach().expand(max(0, least - len(batch)), *batch.shape[1:])
        outputs.append(model(torch.cat([batch, filler]))[: len(batch)])
    return torch.cat(outputs)
