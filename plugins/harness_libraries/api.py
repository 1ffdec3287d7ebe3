"""What a plugin needs to offer a library's attacks from a table. It imports no torch."""

from functools import partial
from typing import Any

from harness import Lazy
from harness_libraries.needs import channels, classes, fewer_values, square_images
from harness_libraries.rows import TARGETED, UNTARGETED, Library, Row, batch_limit

__all__ = [
    "TARGETED",
    "UNTARGETED",
    "Library",
    "Row",
    "batch_limit",
    "channels",
    "classes",
    "fewer_values",
    "offer",
    "square_images",
]


def offer(library: Library) -> dict[str, Lazy]:
    """The answer to `harness_attacks`: each row as `LIBRARY.NAME`."""
    return {
        f"{library.module}.{name}": Lazy(
            summary=library.summary(name),
            load=partial(_load, library, name),
            unavailable=row.unavailable,
        )
        for name, row in library.rows.items()
    }


def _load(library: Library, name: str) -> Any:
    from harness_libraries.components import component

    return component(library, name)
