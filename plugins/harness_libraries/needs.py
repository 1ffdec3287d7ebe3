"""What library attacks assume about a model or its images, as reasons to skip."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from harness_libraries.rows import Need

if TYPE_CHECKING:
    from harness import Setting


def at_most(option: str, limit: Callable[[Sequence[int]], int], words: str) -> Need:
    """An option, if it is set, that is no larger than `limit` of the images' shape."""

    def need(setting: "Setting") -> str | None:
        found, most = getattr(setting.options, option), limit(setting.data.shape)
        if found is None or found <= most:
            return None
        return f"{option} of at most {most}, {words}, found {found}"

    return need


def channels(count: int) -> Need:
    def need(setting: "Setting") -> str | None:
        found = setting.data.shape[0]
        return None if found == count else f"images of {count} channels, found {found}"

    return need


def classes(least: int, **when: object) -> Need:
    """At least so many classes, if the attack's options are as in `when`."""

    def need(setting: "Setting") -> str | None:
        applies = all(getattr(setting.options, name) == value for name, value in when.items())
        found = setting.model.classes
        return f"at least {least} classes, found {found}" if applies and found < least else None

    return need


def fewer_values(most: int) -> Need:
    def need(setting: "Setting") -> str | None:
        found = math.prod(setting.data.shape)
        return f"images of at most {most:,} values, found {found:,}" if found > most else None

    return need


def more_values(least: int) -> Need:
    def need(setting: "Setting") -> str | None:
        found = math.prod(setting.data.shape)
        return f"images of at least {least} values, found {found}" if found < least else None

    return need


def rows_and_columns(setting: "Setting") -> str | None:
    _, height, width = setting.data.shape
    return f"images of at least 2×2, found {height}×{width}" if min(height, width) < 2 else None


def square_images(setting: "Setting") -> str | None:
    _, height, width = setting.data.shape
    return None if height == width else f"square images, found {height}×{width}"
