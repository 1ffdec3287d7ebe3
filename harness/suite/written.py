"""A suite as written: its file, the files that it extends, `--set`, and its problems."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pydantic

from harness.components.options import problems_in
from harness.components.registry import KINDS, Registry
from harness.components.shipped import shipped_suites
from harness.records.errors import InputError, Key, SuiteError, unknown
from harness.suite.dotted_keys import quoted, set_key, split_setting
from harness.suite.environment import Environment
from harness.suite.privacy.credentials import NAMED_BLOCKS
from harness.suite.privacy.guard import current_secrets
from harness.suite.yaml_text import MOST_BYTES, Document, located

SuiteSource = str | Path | Mapping[str, Any]
Overrides = Sequence[str] | Mapping[str, Any]


class SuiteFile:
    """`values` has placeholders for secrets and variables, which `environment` fills in."""

    def __init__(self, source: SuiteSource, overrides: Overrides = ()) -> None:
        self.problems: list[str] = []
        self.secrets = current_secrets()
        self._documents: dict[Path, Document] = {}
        self._overridden: dict[Key, Any] = {}
        self.path = None if isinstance(source, Mapping) else _find(source, Path())
        beside = self.path.parent if self.path else Path.cwd()
        # What the record's paths start from. A shipped suite is repeated from where it was run.
        self.folder = (beside if self.path and Path(str(source)).is_file() else Path()).resolve()
        self.environment = Environment(self.secrets, self.folder)
        values = self._read(self.path) if self.path else self._extended(source, beside)
        settings = (
            overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides)
        )
        for dotted, value in settings:
            # A path typed in a shell is most likely relative to the shell's folder.
            self._override(values, dotted, located(value, Path.cwd(), beside))
        self.values = self.secrets.taken_out_of(values)
        if unfilled := list(self.environment.problems(self.values)):
            for key, message in unfilled:
                self.complain(key, message)
            self.stop_on_problems()

    def _override(self, values: dict[str, Any], dotted: str, value: Any) -> None:
        try:
            key = set_key(values, dotted, value, _installed_names)
        except InputError as error:
            self.problems.append(f"--set: {dotted}: {error}")
        else:
            self._overridden[tuple(map(str, key))] = value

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
            name = self.environment.filled(values.pop("extends"))
            base = self._read(_find(str(name), folder))
        self.stop_on_problems()
        base.pop("name", None)  # Or the two would write to one output folder.
        return _merged(base, values)

    def complain(self, key: Key, message: str) -> None:
        key = tuple(map(str, key))
        message = self.secrets.hidden(message, echo=True) + self._on_quoting(key, message)
        problem = ": ".join(filter(None, (self._place(key), ".".join(map(str, key)), message)))
        if problem not in self.problems:
            self.problems.append(problem)

    def _on_quoting(self, key: Key, message: str) -> str:
        """A new name with a dot was taken for an entry and its option."""
        for each, value in self._overridden.items():
            deep = len(each) > 3 or (len(each) == 3 and isinstance(value, Mapping))
            at_fault = len(key) in (2, 3) and each[: len(key)] == key and key[0] in NAMED_BLOCKS
            if deep and at_fault and message.startswith(("unknown key", "expected the key")):
                meant = quoted((each[0], f"{each[1]}.{each[2]}", *each[3:]))
                return f" (A new name with a dot needs quotes: --set '{meant}=…')"
        return ""

    def _place(self, key: Key) -> str:
        written = any(each.find(key)[0] == len(key) for each in self._documents.values())
        above = len(key) > 1 and not written  # An entry that only `--set` made.
        if any(
            key[: len(each)] == each or (above and self.path and each[: len(key)] == key)
            for each in self._overridden
        ):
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
    key, value = split_setting(text)
    return key, Document(value, f"--set {key}").values


def _installed_names(key: Key) -> list[str]:
    """An entry may be named after its component, whose name may have a dot."""
    if len(key) != 1 or key[0] not in KINDS:
        return []
    return [each.name for each in Registry().components(str(key[0]))]
