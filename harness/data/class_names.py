"""Matches lists of class names. A name may hold several aliases, with commas between them."""

import re
from collections import defaultdict

from harness.records.errors import InputError, unknown

Names = tuple[str, ...]


def aliases(name: str) -> set[str]:
    plain = (each.strip().casefold().replace("_", " ") for each in (name, *name.split(",")))
    return {str(int(each)) if each.isdecimal() else each for each in plain}


def natural_order(name: str) -> list[int | str]:
    """A key by which `epoch-9` comes before `epoch-10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def are_numbers(names: Names) -> bool:
    return all(name.isdecimal() for name in names)


def counted_from(names: Names) -> int | None:
    """The least of the names, if they are consecutive whole numbers in any order."""
    if not all(name.removeprefix("-").isdecimal() for name in names):
        return None
    numbers = sorted(map(int, names))
    return numbers[0] if numbers == [*range(numbers[0], numbers[0] + len(names))] else None


def overlap(some: Names, others: Names) -> bool:
    return not set().union(*map(aliases, some)).isdisjoint(set().union(*map(aliases, others)))


def agree(some: Names, others: Names) -> bool:
    """Whether the lists are in one order: they may spell a class differently, but not move it."""
    return all(not found or place in found for place, found in enumerate(_matches(some, others)))


def positions(wanted: Names, names: Names) -> list[int]:
    """Where each of `wanted` stands in `names`. A place that one name settles is not another's."""
    matches = _matches(wanted, names)
    settled = {min(found) for found in matches if len(found) == 1}
    places = []
    for name, found in zip(wanted, matches, strict=True):
        if not found:
            known = {each.strip() for name in names for each in name.split(",")}
            raise InputError(unknown("class", name, known), option="class_names")
        if len(found) > 1 and len(found := found - settled or found) > 1:
            raise InputError(f"'{name}' could be any of the classes {sorted(found)}")
        places.append(min(found))
    return places


def _matches(wanted: Names, names: Names) -> list[set[int]]:
    """For each wanted name, the places of the very same name, or else of any that share most."""
    exact, by_alias = defaultdict(set), defaultdict(set)
    known = [aliases(name) for name in names]
    for place, name in enumerate(names):
        exact[name].add(place)
        for alias in known[place]:
            by_alias[alias].add(place)

    def closest(name: str) -> set[int]:
        own = aliases(name)
        shared = {at: len(own & known[at]) for alias in own for at in by_alias.get(alias, ())}
        return {place for place, count in shared.items() if count == max(shared.values())}

    return [exact.get(name) or closest(name) for name in wanted]
