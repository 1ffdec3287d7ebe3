"""What a plugin needs to offer a library's attacks from a table. It imports no torch."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from harness import Lazy
from harness_libraries.needs import (
    at_most,
    channels,
    classes,
    fewer_values,
    more_values,
    square_images,
)
from harness_libraries.rows import (
    TARGETED,
    UNTARGETED,
    WRONG_CLASSES,
    Form,
    Library,
    Row,
    Search,
    batch_limit,
    warn,
)
from harness_libraries.squares import Square, centred_tiles_fit

if TYPE_CHECKING:
    from torch import Tensor, nn

    from harness import Task

__all__ = [
    "TARGETED",
    "UNTARGETED",
    "WRONG_CLASSES",
    "Form",
    "Library",
    "Row",
    "Square",
    "at_most",
    "batch_limit",
    "best_over_draws",
    "centred_tiles_fit",
    "channels",
    "classes",
    "fewer_values",
    "more_values",
    "offer",
    "shown",
    "square_images",
    "warn",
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


def shown(task: "Task", form: Form = "logits", classes: "Tensor | None" = None) -> "nn.Module":
    """The task's model with outputs of that form, for all classes or those given."""
    from harness_libraries import outputs

    return outputs.shown(task, form, classes)


def best_over_draws(task: "Task", searches: Sequence[Search]) -> "Tensor":
    """For a random model: the point, of those that the searches try, that fools most draws."""
    from harness_libraries import draws

    return draws.best_over_draws(task, searches)


def _load(library: Library, name: str) -> Any:
    from harness_libraries.components import component

    return component(library, name)
