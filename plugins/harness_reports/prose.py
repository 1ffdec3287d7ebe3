"""Words for sentences that are generated from tables."""

from collections.abc import Iterable, Sequence

MOST_NAMED = 3


def some(names: Sequence[str]) -> str:
    """`a, b, c and 2 more`."""
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def listed(words: Iterable[str], joint: str = "and") -> str:
    """`a, b and c`."""
    *first, last = words
    return f"{', '.join(first)} {joint} {last}" if first else last
