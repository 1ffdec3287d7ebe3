"""Which of a source's named splits are attacked, which are trained on, and which are left out."""

from collections.abc import Mapping
from dataclasses import dataclass

from harness import InputError, unknown

# In order of preference.
TEST_NAMES = ("test", "testing", "val", "valid", "validation", "dev", "eval", "evaluation")
TRAIN_NAMES = ("train", "training")
SPLIT_NAMES = (*TRAIN_NAMES, *TEST_NAMES)

Wanted = str | tuple[str, ...] | None


@dataclass(frozen=True)
class SplitChoice:
    test: tuple[str, ...]
    train: tuple[str, ...]
    notices: tuple[str, ...]


def wanted_names(wanted: Wanted) -> tuple[str, ...]:
    names = (wanted,) if isinstance(wanted, str) else wanted or ()
    return tuple(dict.fromkeys(name.lower() for name in names))


def choose_splits(sizes: Mapping[str, int], wanted: Wanted, unit: str) -> SplitChoice:
    """`sizes` counts each split's `unit`s under its name in lower case."""
    found = [name for name, size in sizes.items() if size]
    test = wanted_names(wanted) or tuple(name for name in TEST_NAMES if name in found)[:1]
    for name in test:
        if name not in found:
            raise InputError(unknown("split", name, found), option="split")
    train = tuple(name for name in TRAIN_NAMES if name in found and name not in test)[:1]
    notices = tuple(
        f"Left out {counted(sizes[name], unit)} of the split '{name}'. To attack that split, set "
        f"data.split to '{name}'" + (f", or to {[*test, name]} to add it." if test else ".")
        for name in found
        if name not in (*test, *train)
    )
    return SplitChoice(test, train, notices)


def counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'s' * (count != 1)}"
