"""The spelling of `${NAME}`, which stands for a value from the environment."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

OPENING, ESCAPED = "${", "$${"
PLACEHOLDER = re.compile(r"(?<!\$)\$\{(?:(?P<kind>env|oc\.env|int):)?(?P<name>[A-Za-z_]\w*)\}")


def placeholder(name: str) -> str:
    return f"${{{name}}}"


def escaped(text: str) -> str:
    """What a suite writes to mean exactly `text`."""
    return text.replace(OPENING, ESCAPED)


def texts_in(values: Any) -> Iterator[str]:
    if isinstance(values, str):
        yield values
    elif isinstance(values, Mapping | list | tuple):
        for each in values.values() if isinstance(values, Mapping) else values:
            yield from texts_in(each)


def has_placeholder(values: Any) -> bool:
    return any(PLACEHOLDER.search(text) for text in texts_in(values))
