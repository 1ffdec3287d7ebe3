"""Arrays of whole numbers as short text, which the page's `unpack` reads back."""

import base64
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray


def packed(values: NDArray[Any]) -> str:
    """Numbers from 0 up. All low bytes come first, then the next ones, so that they form runs."""
    width = max(1, (int(values.max(initial=0)).bit_length() + 7) // 8)
    planes = values.astype("<u4").reshape(-1, 1).view(np.uint8)[:, :width].T
    deflater = zlib.compressobj(strategy=zlib.Z_RLE)
    return base64.b64encode(deflater.compress(planes.tobytes()) + deflater.flush()).decode()


class Columns:
    """Keeps each column once, however many attacks and budgets share it."""

    def __init__(self) -> None:
        self.texts: dict[str, int] = {}
        self.size = 0

    def add(self, values: NDArray[Any]) -> int | list[int]:
        """The value if there is only one, or else a list with the column's place in `texts`."""
        if (values == values[0]).all():
            return int(values[0])
        if (text := packed(values)) not in self.texts:
            self.texts[text] = len(self.texts)
            self.size += len(text)
        return [self.texts[text]]


def three_digits(distances: NDArray[Any]) -> NDArray[np.int64]:
    """1024 (e + 32) + m for the distance m 10^e, and 0 for one that is not finite."""
    is_finite = np.isfinite(distances)
    known = np.where(is_finite, distances, 0)
    exponents = np.floor(np.log10(known.clip(1e-29))) - 2
    codes = 1024 * (exponents + 32) + np.round(known / 10**exponents)
    return np.where(is_finite, codes, 0).astype(np.int64)
