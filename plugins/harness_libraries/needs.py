"""What library attacks assume about a model or its images, as reasons to skip."""

import math
from typing import TYPE_CHECKING

from harness_libraries.rows import Need

if TYPE_CHECKING:
    from harness import Setting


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


def square_images(setting: "Setting") -> str | None:
    _, height, width = setting.data.shape
    return None if height == width else f"square images, found {height}×{width}"
