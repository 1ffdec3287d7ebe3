"""Keeps memory at hand between the steps of an attack."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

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
