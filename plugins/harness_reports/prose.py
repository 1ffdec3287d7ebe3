"""Words for sentences that are generated from tables."""

from collections.abc import Iterable


def listed(words: Iterable[str], joint: str = "and") -> str:
    """`a, b and c`."""
    *first, last = words
    return f"{', '.join(first)} {joint} {last}" if first else last
