"""A suite as written: its file, the files that it extends, `--set`, and its problems."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pydantic

from harness.components.options import problems_in
from harness.errors import InputError, Key, SuiteError, unknown
from harness.suite.shipped import shipped_suites
from harness.suite.yaml_text import MOST_BYTES, Document, located

SuiteSource = str | Path | Mapping[str, Any]
Overrides = Sequence[str] | Mapping[str, Any]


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
        values[key] = copy.copy(values[key])  # The points of a sweep share their values.
        names = isinstance(values[key], list) and all(isinstance(n, str) for n in values[key])
        if names and not rest[0].isdigit():
            values[key] = dict.fromkeys(values[key])
        set_key(values[key], rest, value)
    else:
        values[key] = value
        if value is None:
            del values[key]


class SuiteFile:
    def __init__(self, source: SuiteSource, overrides: Overrides = ()) -> None:
        self.problems: list[str] = []
        self._documents: dict[Path, Document] = {}
        self._overrides = dict(
            overrides if isinstance(overrides, Mapping) else map(_parse_override, overrides)
        )
        self.path = None if isinstance(source, Mapping) else _find(source, Path())
        folder = self.path.parent if self.path else Path.cwd()
        self.values = self._read(self.path) if self.path else self._extended(source, folder)
        for dotted, value in self._overrides.items():
            with self.blame(*dotted.split(".")):
                # A path typed in a shell is most likely relative to the shell's folder.
                set_key(self.values, dotted, located(value, Path.cwd(), folder))

    def _read(self, path: Path) -> dict[str, Any]:
        if path.resolve() in self._documents:
            raise InputError(f"{path} extends itself")
        with path.open("rb") as file:
            document = Document(file.read(MOST_BYTES + 1), str(path))
        if not isinstance(document.values, dict):
            raise InputError(f"{path}:1: expected a mapping with data, models and threats")
        self._documents[path.resolve()] = document
        return self._extended(document.values, path.parent)

    def _extended(self, written: Any, folder: Path) -> dict[str, Any]:
        values: dict[str, Any] = located(written, folder)
        if "extends" not in values:
            return values
        with self.blame("extends"):
            base = self._read(_find(str(values.pop("extends")), folder))
        self.stop_on_problems()
        base.pop("name", None)  # Or the two would write to one output folder.
        return _merged(base, values)

    def complain(self, key: Key, message: str) -> None:
        dotted = ".".join(map(str, key))
        problem = ": ".join(part for part in (self._place(key, dotted), dotted, message) if part)
        if problem not in self.problems:
            self.problems.append(problem)

    def _place(self, key: Key, dotted: str) -> str:
        if any(f"{dotted}.".startswith(f"{each}.") for each in self._overrides):
            return "--set"
        if self.path is None:
            return "suite"
        document = max(self._documents.values(), key=lambda each: each.find(key)[0])
        return f"{document.name}:{document.find(key)[1]}"

    @contextmanager
    def blame(self, *key: str | int) -> Iterator[None]:
        """Notes bad input against `key` and carries on, so that one pass finds every problem."""
        try:
            yield
        except pydantic.ValidationError as error:
            for inner, message in problems_in(error):
                self.complain((*key, *inner), message)
        except SuiteError:
            raise
        except InputError as error:
            self.complain((*key, *error.key), str(error))

    def stop_on_problems(self) -> None:
        if self.problems:
            raise SuiteError(self.problems)


def _merged(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key, unless they `use` different things. `false` drops an entry."""
    merged = dict(base)
    for key, value in own.items():
        inherited = base.get(key)
        merged[key] = value
        if isinstance(inherited, dict) and value is False:
            del merged[key]
        elif isinstance(inherited, dict) and isinstance(value, dict):
            same_component = all(
                value[k] == inherited.get(k) for k in ("use", "from") if k in value
            )
            merged[key] = _merged(inherited, value) if same_component else value
    return merged


def _find(source: str | Path, folder: Path) -> Path:
    if (folder / source).is_file():
        return folder / source
    shipped = shipped_suites()
    if str(source) not in shipped:
        raise InputError(f"no file {source}, and {unknown('shipped suite', source, shipped)}")
    return shipped[str(source)]


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals and value):
        raise InputError(f"--set expects KEY=VALUE, such as data.samples=100, found {text!r}")
    return key.strip(), Document(value, f"--set {key}").values
