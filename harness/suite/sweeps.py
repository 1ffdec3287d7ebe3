"""Expands an entry's `grid` into one entry per combination of values."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

from harness.records.errors import InputError
from harness.suite.dotted_keys import set_key
from harness.suite.privacy.placeholders import PLACEHOLDER

LARGEST_GRID = 1000


def expand(name: str, entry: Any) -> Iterator[tuple[str, Any]]:
    """`grid` maps options to lists of values; a list of such mappings is their union."""
    if not isinstance(entry, Mapping) or "grid" not in entry:
        yield name, entry
        return
    grids = entry["grid"] if isinstance(entry["grid"], list) else [entry["grid"]]
    if not grids or not all(isinstance(grid, Mapping) and grid for grid in grids):
        raise InputError("expected options with lists, like {steps: [10, 100]}", option="grid")
    axes = [
        {str(key): values if isinstance(values, list) else [values] for key, values in grid.items()}
        for grid in grids
    ]
    sizes = [math.prod(map(len, grid.values())) for grid in axes]
    if not all(sizes) or sum(sizes) > LARGEST_GRID:
        found = "an empty list" if not all(sizes) else f"{sum(sizes):,}"
        raise InputError(
            f"expected 1 to {LARGEST_GRID:,} combinations, found {found}", option="grid"
        )
    for grid in axes:
        if twice := sorted(grid.keys() & entry.keys()):
            raise InputError(f"'{twice[0]}' is given both in the grid and beside it", option="grid")
        for values in itertools.product(*grid.values()):
            point = {key: value for key, value in entry.items() if key != "grid"}
            for key, value in zip(grid, values, strict=True):
                set_key(point, key, value)
            label = ",".join(f"{key}={value}" for key, value in zip(grid, values, strict=True))
            # Without braces, `expect` and `from` can spell the name and not have it filled in.
            label = PLACEHOLDER.sub(r"$\g<name>", label)
            yield f"{name}[{label}]", point
