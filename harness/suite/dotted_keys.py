"""The dotted keys of `--set` and `grid`, in which a name may itself have dots."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any, NamedTuple

from harness.records.errors import InputError, Key
from harness.suite.privacy.credentials import NAMED_BLOCKS

_QUOTED = r""""[^"]*"|'[^']*'"""
_PART = re.compile(rf"(?:^|(?<=\.))(?:(?P<quoted>{_QUOTED})(?=\.|$)|[^.]*)(?:\.|$)")
_SETTING = re.compile(rf"((?:(?:^|(?<=\.))(?:{_QUOTED})|[^=])+?)=(.+)", re.DOTALL)
# A mapping with one of these keys is a whole entry of a block.
_ENTRY_KEYS = {"use", "from", "norm"}

# The names that could be added to the mapping at a key.
Offered = Callable[[Key], Iterable[str]]


class Part(NamedTuple):
    text: str
    is_quoted: bool


def split_setting(text: str) -> tuple[str, str]:
    if not (found := _SETTING.fullmatch(text)):
        start = re.split(r"[\s:=]", text)[0]  # The rest may be a secret.
        raise InputError(
            f"--set expects KEY=VALUE, such as data.samples=100, found no =VALUE after '{start}'"
        )
    return found[1].strip(), found[2]


def quoted(key: Key) -> str:
    return ".".join(f'"{part}"' if "." in str(part) else str(part) for part in key)


def set_key(values: Any, dotted: str, value: Any, offered: Offered = lambda key: ()) -> Key:
    """Sets a dotted key, adding mappings on the way, and returns its parts. None removes it."""
    parts = [
        Part(found["quoted"][1:-1], True) if found["quoted"] else Part(found[0].rstrip("."), False)
        for found in _PART.finditer(dotted)
    ]
    key: Key = ()
    while True:
        name, parts = _next_name(values, parts, key, value, offered)
        key = (*key, name)
        if not parts:
            break
        inner = values[name] if isinstance(values, list) else values.get(name)
        is_names = isinstance(inner, list) and all(isinstance(each, str) for each in inner)
        if inner is None or (is_names and not parts[0].text.isdigit()):
            inner = dict.fromkeys(inner or ())
        values[name] = copy.copy(inner)  # The points of a sweep share their values.
        values = values[name]
    values[name] = value
    if value is None:
        del values[name]
    return key


def _next_name(
    values: Any, parts: list[Part], key: Key, value: Any, offered: Offered
) -> tuple[Any, list[Part]]:
    """The key of `values` that the first parts spell, and the other parts."""
    first = parts[0].text
    if isinstance(values, list) and first.isdigit() and int(first) < len(values):
        return int(first), parts[1:]
    if not isinstance(values, MutableMapping):
        kind = f"a list of {len(values)}" if isinstance(values, list) else "a single value"
        raise InputError(f"cannot set '{first}' inside {quoted(key) or 'it'}, which is {kind}")
    plain = next((place for place, part in enumerate(parts) if part.is_quoted), len(parts))
    readings = {
        ".".join(part.text for part in parts[:count]): parts[count:]
        for count in range(1, max(plain, 1) + 1)
    }
    names: dict[str, Any] = {name: name for name in (offered(key) if plain > 1 else ())}
    names |= {str(name): name for name in values}
    found = [(names[text], rest) for text, rest in readings.items() if text in names]
    if found:
        _require_one_reading(values, found, key)
        return found[-1]
    in_block = len(key) == 1 and key[0] in NAMED_BLOCKS
    is_entry = in_block and isinstance(value, Mapping) and _ENTRY_KEYS & value.keys()
    whole = is_entry or (key[-1:] == ("grid",) and len(key) == 3)
    return list(readings.items())[-1 if whole else 0]


def _require_one_reading(
    values: Mapping[Any, Any], found: list[tuple[Any, list[Part]]], key: Key
) -> None:
    """The longest name is meant, unless a shorter one's entry has the key that follows it."""
    longest, after = found[-1]
    for name, rest in found[:-1]:
        entry = values.get(name)
        if isinstance(entry, Mapping) and rest[0].text in map(str, entry):
            one, other = (
                ".".join([*filter(None, [quoted(key)]), f'"{each}"', *(p.text for p in tail)])
                for each, tail in ((name, rest), (longest, after))
            )
            raise InputError(f"this could be {one} or {other}. Write one of them, with its quotes")
