"""Names the keys of a suite that are at their default, for readers that load no component."""

from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from harness.components.configured import Configured
from harness.suite.entries import ModelEntry
from harness.suite.resolved import Suite


def keys_at_default(suite: Suite) -> list[str]:
    """As dotted paths, in which a list's entries count from 0."""
    parts = [("", suite.header), ("data.", suite.source), ("data.", suite.selection)]
    blocks = [
        (f"{block}.{name}.", entry)
        for block in ("models", "threats", "attacks", "certificates", "analyses")
        for name, entry in getattr(suite, block).items()
    ]
    return [key for path, part in parts + blocks for key in _at_default(part, path)]


def _at_default(value: Any, path: str) -> Iterator[str]:
    if isinstance(value, ModelEntry):
        yield from _at_default(value.builder, path)
        yield from _at_default(value.layers.defenses, f"{path}defenses.")
    elif isinstance(value, Configured):
        yield from _at_default(value.options, path)
    elif isinstance(value, list | tuple):
        for place, each in enumerate(value):
            yield from _at_default(each, f"{path}{place}.")
    elif isinstance(value, BaseModel):
        for name, field in type(value).model_fields.items():
            key, each = path + (field.alias or name), getattr(value, name)
            # Only plain values are compared, since an option may hold an array.
            is_plain = isinstance(each, int | float | str | None)
            if name not in value.model_fields_set or (is_plain and each == field.default):
                yield key
            yield from _at_default(each, f"{key}.")
