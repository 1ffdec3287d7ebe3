"""The entries of an attack's notes that the core and the findings read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

IGNORES_REJECTION = "it ignores that the model can reject an image"


@dataclass(frozen=True)
class SearchNotes:
    """What an attack said of its search on one chunk. Where it said nothing, nothing is amiss."""

    steps: float = math.inf
    # How far its steps can go, in budgets.
    reach: float = math.inf
    # Why it could not use all the access that the threat allows.
    hampered: str | None = None
    # Set where memory ran out.
    images_at_once: int | None = None

    @classmethod
    def of(cls, notes: Mapping[str, Any]) -> Self:
        return cls(**{each.name: notes[each.name] for each in fields(cls) if each.name in notes})
