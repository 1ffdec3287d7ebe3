"""What the names of a pattern's files say about their training: which run, and which step."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

# Any other number may be a loss, a width or a seed.
COUNTS = [
    re.compile(rf"(?<![a-z])(?:{words})[-_=. ]?(\d{{1,15}})(?!\.?\d)", re.IGNORECASE)
    for words in ("epoch|ep", "step|iteration|iter")
]
# As in `checkpoint-500` and `model_10.pt`. They are read only where no epoch or step is named.
SERIALS = [
    re.compile(r"(?<![a-z])(?:checkpoint|ckpt|snapshot)[-_=. ]?(\d{1,15})(?!\.?\d)", re.IGNORECASE),
    re.compile(r"(?<![^/])(?:e|model[-_]?)?(\d{1,15})(?:[-_]checkpoint)?\.[a-z][^/]*$"),
]


class Run(NamedTuple):
    """`files` are in the order of their `steps`, and those without one come after the rest.

    `folder` is empty unless the pattern matched several runs.
    """

    folder: str
    files: list[str]
    steps: Mapping[str, int]

    @property
    def last(self) -> str | None:
        return self.files[len(self.steps) - 1] if self.steps else None

    @property
    def notice(self) -> str:
        """Why nothing can be said about the order, if so."""
        if self.steps or len(self.files) == 1:
            return ""
        if len({*map(_folder, self.files)}) > 1:
            return (
                "Its files lie in different folders, so they may be different runs. "
                f"If they are the seeds of one recipe, add `seeds: {len(self.files)}`."
            )
        return (
            "Its files’ names do not count the epochs or steps of one run, as `epoch-12.pt` does, "
            "so their order in training is not known."
        )


def within(family: str, label: str) -> str:
    """`run[label]`, or `run[width=2,label]` for a point of a sweep."""
    return f"{family[:-1]},{label}]" if family.endswith("]") else f"{family}[{label}]"


def runs_among(files: Iterable[str]) -> list[Run]:
    """Each folder is a run, unless each has just one file."""
    files, folders = list(files), dict[str, list[str]]()
    for file in files:
        folders.setdefault(_folder(file), []).append(file)
    if len(folders) == 1:
        return [_run("", files)]
    if len(folders) == len(files):
        return [Run("", files, {})]
    return [_run(folder, own) for folder, own in folders.items()]


def _run(folder: str, files: list[str]) -> Run:
    steps = next(_numberings(files), {})
    ordered = sorted(files, key=lambda file: (file not in steps, steps.get(file, 0)))
    return Run(folder, ordered, steps)


def _numberings(files: list[str]) -> Iterator[dict[str, int]]:
    """The counted files of one run differ only in numbers, and no two have the same count."""
    is_counted = any(counter.search(file) for counter in COUNTS for file in files)
    for counter in COUNTS if is_counted else SERIALS:
        steps = {file: int(found[-1]) for file in files if (found := counter.findall(file))}
        forms = {re.sub(r"[\d.]+", "", file) for file in steps}
        if len(forms) == 1 and 1 < len(steps) == len({*steps.values()}):
            yield steps


def _folder(file: str) -> str:
    """A folder that counts, as in `checkpoint-500/model.pt`, is part of the checkpoint."""
    counts = (found.start() for each in COUNTS + SERIALS for found in [*each.finditer(file)][-1:])
    return str(PurePosixPath(file[: next(counts, len(file))] + "_").parent)
