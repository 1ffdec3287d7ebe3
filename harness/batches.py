"""Work in batches that shrink when memory runs out."""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")


def in_batches(work: Callable[[Tensor], Result], items: Tensor, size: int) -> list[Result]:
    """`work` on each batch of `items`. The batches are halved whenever memory runs out."""
    results: list[Result] = []
    start = 0
    while start < len(items) or not results:
        batch = items[start : start + size]
        try:
            results.append(work(batch))
            start += size
        except (MemoryError, RuntimeError) as error:
            if len(batch) <= 1 or not is_out_of_memory(error):
                raise
            size = len(batch) // 2
    return results


def is_out_of_memory(error: Exception) -> bool:
    worded = "out of memory" in str(error) or "can't allocate memory" in str(error)
    return worded or isinstance(error, MemoryError | torch.OutOfMemoryError)
