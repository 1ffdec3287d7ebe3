"""glibc hands a step's tensors back to the system, and the next step faults them in again."""

import ctypes
import mmap
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Just under the largest block that glibc will take from its heap.
BLOCK_BYTES = 2**25 - 2**20
KEPT_BLOCKS = 32
MOST_SCRAP_BYTES = 2**27
RESIDENT_PAGES = Path("/proc/self/statm")
# The settings of glibc's mallopt, and the values that it drifts to when left alone.
TRIM_THRESHOLD, TOP_PAD, MMAP_THRESHOLD = -1, -2, -3
USUAL = {TRIM_THRESHOLD: 2**26, TOP_PAD: 2**17, MMAP_THRESHOLD: 2**25}
THRIFTY = USUAL | {TRIM_THRESHOLD: 2**30, TOP_PAD: 2**26}


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Changes no setting, since none can be read and so none restored.

    glibc gives back only the top of its heap. So one block is held above a stretch of free ones,
    which cost no memory until they are used.
    """
    if not (libc := _glibc()):
        yield
        return
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    libc.free(libc.malloc(BLOCK_BYTES))  # Once such a block is freed, the next come from the heap.
    *below, lid = sorted(libc.malloc(BLOCK_BYTES) or 0 for _ in range(KEPT_BLOCKS + 1))
    for block in below:
        libc.free(block)
    try:
        yield
    finally:
        libc.free(lid)
        libc.malloc_trim(0)


@contextmanager
def tuned_for_a_worker() -> Iterator[None]:
    """Dask starts its workers with settings that give every block back at once."""
    if not (libc := _glibc()):
        yield
        return
    try:
        for setting in THRIFTY.items():
            libc.mallopt(*setting)
        yield
    finally:
        for setting in USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)


class Scraps:
    """Small blocks that last cut the heap's free stretch into pieces too short for a large tensor.

    They stay resident while such tensors are mapped beside them, so a long run's peak creeps up.
    """

    def __init__(self) -> None:
        self._libc = _glibc() if RESIDENT_PAGES.exists() else None
        self._after_release = self._resident_bytes()

    def release(self) -> None:
        """For between units. Light ones keep their memory, which they would only fault in again."""
        if self._libc and self._resident_bytes() > self._after_release + MOST_SCRAP_BYTES:
            self._libc.malloc_trim(0)
            self._after_release = self._resident_bytes()

    def _resident_bytes(self) -> int:
        return int(RESIDENT_PAGES.read_bytes().split()[1]) * mmap.PAGESIZE if self._libc else 0
