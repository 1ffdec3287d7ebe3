"""Finds the files that a pattern in a model's `weights` stands for."""

import glob
from itertools import islice
from pathlib import Path

from harness.components.options import Written, resolve_path
from harness.data.class_names import natural_order
from harness.records.errors import InputError
from harness.suite.privacy.placeholders import escaped

MOST_FILES = 1000


def is_pattern(path: object) -> bool:
    """A file that is really named with such signs is just that file."""
    return isinstance(path, str) and glob.has_magic(path) and not resolve_path(path).exists()


def matches(written: Written, filled: Written) -> dict[str, Written]:
    """Each file as the suite would spell it, by its path below the pattern's fixed folder.

    They are in natural order. `filled` is the pattern with the environment's values.
    """
    folder, pattern = _split(filled)
    for start in filled.folders:
        search = glob.iglob(pattern, root_dir=start / folder.expanduser(), recursive=True)  # noqa: PTH207
        if found := list(islice(search, MOST_FILES + 1)):
            break
    else:
        searched = resolve_path(Written(folder).within(filled.folders))
        raise InputError(f"no file in {searched} matches {pattern}", option="weights")
    if len(found) > MOST_FILES:
        raise InputError(f"more than {MOST_FILES:,} files match {pattern}", option="weights")
    # A placeholder for the folder stays one.
    text = written if written.endswith(pattern) else Written(f"{folder}/{pattern}").within((start,))
    return {
        name: Written(text.removesuffix(pattern) + escaped(name)).within(text.folders)
        for name in sorted((Path(each).as_posix() for each in found), key=natural_order)
    }


def _split(path: Written) -> tuple[Path, str]:
    parts, fixed = Path(path).parts, 0
    while not is_pattern(Written(Path(*parts[: fixed + 1])).within(path.folders)):
        fixed += 1
    return Path(*parts[:fixed]), Path(*parts[fixed:]).as_posix()
