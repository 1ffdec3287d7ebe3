"""A private copy of a run's images, which outlasts their files.

Holding the files open instead would take a descriptor for each trial, and on Windows would keep
the next run from replacing them. Large copies share one nameless temporary file, which is mapped.
"""

import io
import mmap
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.records.errors import InputError

MOST_BYTES_IN_MEMORY = 2**22

Images = NDArray[np.float32]


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[np.float32]


def copied_images(
    names: Sequence[str], open_file: Callable[[str], BinaryIO]
) -> Callable[[str], Images]:
    """A reader of the named arrays. One that is damaged is an error only when it is asked for."""
    buffer, places = _copy(names, open_file)

    def read(name: str) -> Images:
        place = places.get(name, f"the run has no {name}")
        if isinstance(place, str):
            raise InputError(f"the run's stored images cannot be read: {place}")
        return np.ndarray(place.shape, place.dtype, buffer, place.offset)

    return read


def _copy(
    names: Sequence[str], open_file: Callable[[str], BinaryIO]
) -> tuple[bytes | mmap.mmap, dict[str, _Place | str]]:
    with suppress(OSError), tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY) as file:
        places = _write(names, open_file, file.write)
        if file.tell() <= MOST_BYTES_IN_MEMORY:
            file.seek(0)
            return file.read(), places
        file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), places
    memory = io.BytesIO()  # The temporary folder is full, or there is none.
    places = _write(names, open_file, memory.write)
    return memory.getvalue(), places


def _write(
    names: Sequence[str], open_file: Callable[[str], BinaryIO], write: Callable[[memoryview], int]
) -> dict[str, _Place | str]:
    places: dict[str, _Place | str] = {}
    offset = 0
    for name in names:
        try:
            with open_file(name) as file:
                images = np.load(file)
        except (OSError, ValueError, EOFError) as error:
            places[name] = str(error)
        else:
            places[name] = _Place(offset, images.shape, images.dtype)
            offset += write(images.ravel().data)
    return places
