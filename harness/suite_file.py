"""Reads a suite's YAML, applies `--set`, and knows the line of every key."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pydantic
from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from harness.errors import InputError, Key, SuiteError, unknown
from harness.options import problems_in
from harness.shipped import shipped_suites

SuiteSource = str | Path | Mapping[str, Any]
Overrides = Sequence[str] | Mapping[str, Any]


def _yaml() -> YAML:
    return YAML(typ="safe", pure=True)


def set_key(values: Any, dotted: str, value: Any) -> None:
    """Sets a dotted key, adding mappings on the way. None removes the key."""
    first, _, rest = dotted.partition(".")
    key: str | int = first
    if isinstance(values, list) and first.isdigit() and int(first) < len(values):
        key = int(first)
    elif not isinstance(values, MutableMapping):
        raise InputError(f"cannot set '{first}' inside {values!r:.60}")
    elif rest and values.get(key) is None:
        values[key] = {}
    if rest:
        # A copy, because a YAML alias shares its value with other entries.
        values[key] = copy.copy(values[key])
        set_key(values[key], rest, value)
    else:
        values[key] = value
        if value is None:
            del values[key]


class SuiteFile:
    """A suite as written, and the problems found in it so far."""

    def __init__(self, source: SuiteSource, overrides: Overrides = ()) -> None:
        self.problems: list[str] = []
        self.path: Path | None = None
        self._root: Any = None
        if isinstance(source, Mapping):
            self.values = dict(source)
        else:
            self.path = _find(source)
            self.values = self._read(self.path)
        self.overrides = dict(
            overrides if isinstance(overrides, Mapping) else map(_parse_override, overrides)
        )
        for dotted, value in self.overrides.items():
            with self.blame(*dotted.split(".")):
                set_key(self.values, dotted, value)

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            content = path.read_bytes()
            values, self._root = _yaml().load(content), _yaml().compose(content)
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            start = error.context_mark or mark
            context = f" ({error.context} from line {start.line + 1})" if error.context else ""
            raise SuiteError([f"{path}:{mark.line + 1}: {error.problem}{context}"]) from None
        except (YAMLError, OSError, ValueError, TypeError, RecursionError) as error:
            reason = str(error).partition("\n")[0]
            raise SuiteError([f"{path}: expected YAML in UTF-8: {reason}"]) from None
        if not isinstance(values, dict):
            raise SuiteError([f"{path}:1: expected a mapping with data, models and threats"])
        return values

    @property
    def folder(self) -> Path:
        return self.path.parent if self.path else Path.cwd()

    def typed_words(self) -> frozenset[str]:
        """Every text given in `--set`, so that paths among them can be told apart."""

        def words(value: Any) -> Iterator[str]:
            if isinstance(value, Mapping | list):
                for each in value.values() if isinstance(value, Mapping) else value:
                    yield from words(each)
            else:
                yield from (str(value), str(value).rpartition(":")[0])

        return frozenset(words(self.overrides))

    def complain(self, key: Key, message: str) -> None:
        dotted = ".".join(map(str, key))
        typed = any(f"{dotted}.".startswith(f"{each}.") for each in self.overrides)
        place = "--set" if typed else f"{self.path}:{self._line(key)}" if self.path else "suite"
        problem = ": ".join(part for part in (place, dotted, message) if part)
        if problem not in self.problems:
            self.problems.append(problem)

    @contextmanager
    def blame(self, *key: str | int) -> Iterator[None]:
        """Notes bad input against `key` and carries on, so that one pass finds every problem."""
        try:
            yield
        except pydantic.ValidationError as error:
            for inner, message in problems_in(error):
                self.complain((*key, *inner), message)
        except InputError as error:
            self.complain((*key, *error.key), str(error))

    def stop_on_problems(self) -> None:
        if self.problems:
            raise SuiteError(self.problems)

    def _line(self, key: Key) -> int:
        node, line = self._root, 0
        for part in key:
            children = {}
            if isinstance(node, MappingNode):
                children = {str(name.value): (name, value) for name, value in node.value}
            elif isinstance(node, SequenceNode):
                children = {str(place): (item, item) for place, item in enumerate(node.value)}
            if str(part) not in children:
                break
            start, node = children[str(part)]
            line = start.start_mark.line
        return line + 1


def _find(source: str | Path) -> Path:
    if Path(source).is_file():
        return Path(source)
    shipped = shipped_suites()
    if str(source) not in shipped:
        raise InputError(f"no file {source}, and {unknown('shipped suite', source, shipped)}")
    return shipped[str(source)]


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals and value):
        raise InputError(f"--set expects KEY=VALUE, such as data.samples=100, found {text!r}")
    try:
        return key.strip(), _yaml().load(value)
    except YAMLError:
        raise InputError(f"--set {key}: expected a YAML value, found {value!r}") from None
