"""Keeps memory at hand between the steps of an attack, and copes when it runs out."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")

# The settings of glibc's mallopt, and the values that it drifts to when left alone.
TRIM_THRESHOLD, TOP_PAD, MMAP_THRESHOLD = -1, -2, -3
USUAL = {TRIM_THRESHOLD: 2**26, TOP_PAD: 2**17, MMAP_THRESHOLD: 2**25}
THRIFTY = USUAL | {TRIM_THRESHOLD: 2**30, TOP_PAD: 2**26}


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """glibc hands a step's tensors back to the system, and the next step faults them in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    try:
        for setting in THRIFTY.items():
            libc.mallopt(*setting)
        yield
    finally:
        for setting in USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)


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
