"""Puts the suite's own spelling of paths and placeholders back into its validated values."""

import os.path
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from harness.components.options import SHIPPED, Written, resolve_path, shipped_folder
from harness.suite.environment import Environment
from harness.suite.privacy.folders import split_callable
from harness.suite.privacy.placeholders import PLACEHOLDER, escaped, has_placeholder, texts_in


class Speller:
    """`written` is the suite after its sweeps, and `folder` is the suite's own."""

    def __init__(self, written: Mapping[str, Any], environment: Environment, folder: Path) -> None:
        self._written, self._environment, self._folder = written, environment, folder
        # Where each path of the suite leads from its folder, by each way in which it may be spelt.
        self.known: dict[str, str] = {}

    def spelt(self, run: dict[str, Any]) -> dict[str, Any]:
        return dict(self._spelt(run, self._written, {}))

    def _spelt(self, value: Any, written: Any, around: Any) -> Any:
        """`around` is the nearest part of the suite that is known to hold what gave `value`."""
        around = around if written is None else written
        if isinstance(value, str):
            path = self._path(value, around)
            return path or (_plain(written) if has_placeholder(written) else escaped(value))
        if isinstance(value, dict) and isinstance(written, Mapping):
            given = {str(key): each for key, each in written.items()}
            spelt = {key: self._spelt(each, given.get(key), around) for key, each in value.items()}
            # A value that equals its default may have been left out.
            left_out = (key for key in given if key not in value and has_placeholder(given[key]))
            return spelt | {key: _plain(given[key]) for key in left_out}
        if isinstance(value, list) and isinstance(written, list) and len(value) == len(written):
            sorted_since = all(isinstance(each, int | float) for each in value)
            if not (sorted_since and has_placeholder(written)):
                return [self._spelt(*pair, around) for pair in zip(value, written, strict=True)]
        if has_placeholder(written):
            return _plain(written)
        if isinstance(value, dict):
            return {key: self._spelt(each, None, around) for key, each in value.items()}
        if isinstance(value, list):
            return [self._spelt(each, None, around) for each in value]
        return value

    def _path(self, value: str, around: Any) -> str | None:
        """How to spell `value`, if validation made it of a path in `around`."""
        file, name = split_callable(value)
        if not Path(file).is_absolute():
            return None
        for text in texts_in(around):
            filled = self._environment.filled(text)
            if not isinstance(filled, Written):
                continue
            given = Written(split_callable(filled)[0]).within(filled.folders)
            with suppress(OSError, ValueError, RuntimeError):  # Not every text can be a path.
                if given == file or str(resolve_path(given)) == file:
                    spelling = self._from_folder(split_callable(text)[0], given, Path(file))
                    if not has_placeholder(spelling) and not spelling.startswith(SHIPPED):
                        self.known |= {file: spelling, str(given): spelling}
                    return spelling + name
        return None

    def _from_folder(self, written: str, given: Written, target: Path) -> str:
        def leads_there(spelling: str) -> bool:
            return bool(resolve_path(Written(spelling).within((self._folder,))) == target)

        if PLACEHOLDER.match(written) or Path(given).is_absolute() or leads_there(given):
            return str(written)
        start = next(each for each in given.folders if (each / given).resolve() == target).resolve()
        if start == shipped_folder() and target.is_relative_to(start):
            return SHIPPED + written
        way = start
        with suppress(ValueError):  # There is no way from one drive to another.
            way = Path(os.path.relpath(start, self._folder))
        direct = os.path.relpath(start / written, self._folder) if not way.is_absolute() else None
        # Taking `..` out of a path is wrong after a link.
        return Path(direct if direct and leads_there(direct) else way / written).as_posix()


def _plain(written: Any) -> Any:
    return to_jsonable_python(written, fallback=repr)
