"""Work in batches that shrink when memory runs out."""

import re
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

Result = TypeVar("Result")

# Most libraries say that memory ran out only in the text of a general error.
OUT_OF_MEMORY = re.compile(
    "|".join(
        (
            r"out[ _]?of[ _]?memory",  # CUDA, ROCm, MPS and Metal
            r"_ALLOC(ATION)?_FAILED|StatusAllocFailed",  # cuBLAS, cuDNN, cuFFT, cuSOLVER, MIOpen
            # cuDNN, when no algorithm's workspace fits
            r"unable to find (a valid cuDNN algorithm|an engine to execute)",
            r"Invalid buffer size",  # MPS, for one tensor that is too large
            r"could not create a (primitive|memory|memory object)$",  # oneDNN
            r"not enough memory|(can't|cannot|could not) allocate memory(?! on the)",  # The CPU
            r"bad[_ ]alloc",  # C++
            r"Failed to allocate memory|Available memory of \d+ is smaller",  # ONNX Runtime
        )
    ),
    re.IGNORECASE | re.MULTILINE,
)


def in_batches(work: Callable[[Tensor], Result], items: Tensor, size: int) -> list[Result]:
    """`work` on each batch of `items`. The batches are halved whenever memory runs out."""
    results: list[Result] = []
    start = 0
    while start < len(items) or not results:
        batch = items[start : start + size]
        try:
            results.append(work(batch))
            start += size
        except Exception as error:
            if len(batch) <= 1 or not is_out_of_memory(error):
                raise
            size = len(batch) // 2
    return results


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or OUT_OF_MEMORY.search(str(error)):
        return True
    return error.__cause__ is not None and is_out_of_memory(error.__cause__)
