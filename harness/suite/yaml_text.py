"""One YAML document: its values within stated limits, and the line of every key."""

import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, MappingNode, SequenceNode
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import Reader

from harness.components.options import Written
from harness.records.errors import InputError, Key

MOST_BYTES = 2**19
MOST_VALUES = 100_000
DEEPEST = 30


def located(values: Any, *folders: Path) -> Any:
    """A copy with no shared parts, whose texts remember `folders`."""
    count = 0

    def copy(value: Any, depth: int) -> Any:
        nonlocal count
        count += 1
        if count > MOST_VALUES or depth > DEEPEST:
            raise InputError(_TOO_LARGE)
        if isinstance(value, Mapping):
            return {key: copy(each, depth + 1) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [copy(each, depth + 1) for each in value]
        return Written(value).within(folders) if isinstance(value, str | Path) else value

    return copy(values, 0)


_TOO_LARGE = (
    f"a suite may hold {MOST_VALUES:,} values nested {DEEPEST} deep, with its aliases expanded"
)


class _Reader(Reader):
    """Lets `${NAME}` stand unquoted inside `{ }` and `[ ]`, where YAML would end at its brace.

    The scanner decides by `peek` and takes the text by `prefix`, so the braces are kept.
    """

    def peek(self, index: int = 0) -> str:
        letter, place = super().peek(index), self.pointer + index
        if letter in "{}" and _IN_PLACEHOLDER.search(self.buffer, max(0, place - 200), place + 1):
            return "_"
        return str(letter)


_IN_PLACEHOLDER = re.compile(r"\$\{([\w.:-]+\})?\Z")


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Reader = _Reader
    return yaml


def _without_values(problem: str) -> str:
    """The library's messages repeat what they could not read, which may be a secret."""
    problem = re.sub(r" with value .*", "", problem, flags=re.DOTALL)
    advice = ". Put a text that starts with * or ! in quotes"
    return re.sub(r"(alias|tag|tag handle) '(?!tag:).*", rf"\1{advice}", problem)


_STRAYS = {
    r"^ *\t": "found a tab in the indentation. YAML needs spaces",
    r"^[ -]*\xa0|:\xa0": "found a no-break space, as pasted from a page. Type a plain space",
    r"^```": "found a Markdown fence. Delete the lines with ```",
}


def _stray_character(mark: Any) -> str | None:
    """The line and the cause, if the fault is at, or just after, something that was pasted in."""
    lines = list(enumerate(mark.buffer.lstrip("\ufeff").split("\n")[: mark.line + 1], 1))
    for (number, line), (pattern, cause) in itertools.product(lines[-2:], _STRAYS.items()):
        if re.search(pattern, line):
            return f"{number}: {cause}"
    return None


class Document:
    """Raises an `InputError` that starts with `name` and the line."""

    def __init__(self, content: str | bytes, name: str) -> None:
        self.name = name
        if len(content) > MOST_BYTES:
            raise InputError(f"{name}: a suite may be at most {MOST_BYTES // 1024} KiB long")
        try:
            self._root = _yaml().compose(content)
            if _expanded_size(self._root, {}) > MOST_VALUES:
                raise RecursionError
            self.values = _yaml().load(content)
        except MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            start = error.context_mark or mark
            context = f" ({error.context} from line {start.line + 1})" if error.context else ""
            if stray := _stray_character(mark):
                raise InputError(f"{name}:{stray}") from None
            problem = _without_values(str(error.problem))
            raise InputError(f"{name}:{mark.line + 1}: {problem}{context}") from None
        except RecursionError:
            raise InputError(f"{name}: {_TOO_LARGE}") from None
        except (YAMLError, ValueError, TypeError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{name}: expected YAML in UTF-8: {reason}") from None

    def find(self, key: Key) -> tuple[int, int]:
        """How many parts of `key` the document has, and the line of the last of them."""
        node, line = self._root, 1
        for depth, part in enumerate(key):
            children = {}
            if isinstance(node, MappingNode):
                children = {str(name.value): (name, value) for name, value in node.value}
            elif isinstance(node, SequenceNode):
                children = {str(place): (item, item) for place, item in enumerate(node.value)}
            if str(part) not in children:
                return depth, line
            start, node = children[str(part)]
            line = start.start_mark.line + 1
        return len(key), line


def _expanded_size(node: Any, known: dict[int, int]) -> int:
    """Counted before loading, because loading merge keys already expands them."""
    if id(node) not in known:
        children = node.value if isinstance(node, SequenceNode) else []
        if isinstance(node, MappingNode):
            children = [part for pair in node.value for part in pair]
        known[id(node)] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[id(node)]
