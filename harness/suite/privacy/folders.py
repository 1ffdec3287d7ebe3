"""Shows a path from the suite's folder if it is inside, and as at most a file name if it is not."""

import os.path
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path, PureWindowsPath

LEFT_OUT = "…"

_LETTER = r"""[^\s/\\'"`<>|:,;()\[\]{}*?]"""
_STEP = rf"(?:(?:/+|\\+){_LETTER}+)"
_ROOT = r"file://|~[\w.-]*(?=/)|\.\.|[A-Za-z]:|\\\\[\w.-]+"
_START = rf"(?:{_ROOT})[/\\]|/{_LETTER}"
_SLASH = re.compile(r"[/\\]")
_CLIMBS = re.compile(r"(^|[/\\])\.\.([/\\]|$)")


class Folders:
    """`home` is the suite's folder, if it is known. `known` says where spellings of paths lead."""

    def __init__(self, home: Path | None, known: Mapping[str, str]) -> None:
        self._home, self._known = home, known
        paths = map(Path, [*known, *known.values(), home or ""])
        folders = {str(each) for path in paths for each in (path, *path.parents) if each.root}
        self._starts = frozenset({*filter(_is_awkward, folders), *(k for k in known if "/" in k)})

    def in_text(self, text: str) -> str:
        if "/" not in text and "\\" not in text:
            return text
        path = _path_pattern(self._starts.union(_awkward_folders_in(text)))
        return path.sub(lambda found: self.shown(found[0]).removeprefix(f"{LEFT_OUT}/"), text)

    def in_value(self, text: str) -> str:
        """A value of a suite, which may be a path from end to end."""
        if is_path(text) and "\n" not in text:
            file, name = split_callable(text)
            return self.shown(file) + name
        return self.in_text(text)

    def shown(self, spelling: str) -> str:
        """`…/` keeps a file outside from being taken for one of that name beside the suite."""
        written = self._known.get(spelling, spelling).removeprefix("file://")
        path = os.path.normpath((self._home or Path()) / os.path.expanduser(written))  # noqa: PTH111
        elsewhere = os.name != "nt" and re.match(r"[A-Za-z]:|\\|~", written.removeprefix("~/"))
        if self._home and not elsewhere:
            for each in (Path(path), Path(os.path.realpath(path))):
                if each.is_relative_to(self._home):
                    return each.relative_to(self._home).as_posix()
        name = PureWindowsPath(path)  # It parts at both kinds of slash.
        is_file = name.suffix and not os.path.isdir(path)  # noqa: PTH112
        return f"{LEFT_OUT}/{name.name}" if is_file else LEFT_OUT


@lru_cache(maxsize=16)
def _path_pattern(known_starts: frozenset[str]) -> re.Pattern[str]:
    longest_first = sorted(known_starts, key=len, reverse=True)
    starts = [
        *(rf"{re.escape(each)}(?![\w-]|\.\w)" for each in longest_first),
        rf"(?:{_ROOT}){_STEP}",
        rf"/{_LETTER}+{_STEP}",
        rf"(?:[\w.-]+/)+\.\.{_STEP}",
    ]
    quoted = rf"""(?<=['"])(?=[^'"]+[/\\])(?:{_START})[^'"\n]*(?=['"])"""
    plain = rf"(?<![\w/\\.~}}{LEFT_OUT}-])(?:{'|'.join(starts)}){_STEP}*(?<!\.)"
    return re.compile(f"{quoted}|{plain}")


def _is_awkward(folder: str) -> bool:
    """A space or a bracket in its name would be taken for the end of the path."""
    return not re.fullmatch(f"([A-Za-z]:)?{_STEP}*[/\\\\]?", folder)


def _awkward_folders_in(text: str) -> Iterator[str]:
    """Only the disk can tell that a path goes on after a space."""
    for start in re.finditer(r"(?<![\w/])(?:/|[A-Za-z]:\\)", text):
        for slash in _SLASH.finditer(text, start.end()):
            if not os.path.isdir(folder := text[start.start() : slash.start()]):  # noqa: PTH112
                break
            if _is_awkward(folder):
                yield folder


def is_path(text: str) -> bool:
    """Whether a text is, by its looks, a path that need not stay in the folder it starts from."""
    return bool(re.match(_START, text) or (_CLIMBS.search(text) and not re.search(r"://|\$", text)))


def split_callable(text: str) -> tuple[str, str]:
    """`nets.py:Net` gives `nets.py` and `:Net`. Any other text is all file."""
    file, colon, name = text.rpartition(":")
    return (file, colon + name) if file.endswith(".py") else (text, "")
