"""What can go wrong, in words that say what was expected and where."""

import difflib
from collections.abc import Iterable
from typing import Self

MOST_NAMES = 60

Key = tuple[str | int, ...]


class InputError(ValueError):
    """Something the user gave is wrong. `option` names the component's option at fault."""

    def __init__(self, message: str, *, option: str | None = None) -> None:
        super().__init__(message)
        self.key: Key = (option,) if option else ()


class SuiteError(InputError):
    """Every problem found in a suite, each with its file and line."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems


class Skip(Exception):
    """Raised by an attack's `check` where it does not apply; the message is the reason."""


class Rejected(Exception):
    """A search cannot count: it returned no valid images, or the model failed it."""


class OutsideBudget(Rejected):
    """An attack's images break the threat model."""

    @classmethod
    def by(cls, distance: float, eps: float) -> Self:
        return cls(f"the attack moved an image by {distance:.6g}, outside the budget {eps:.6g}")


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """The message for a name that does not exist, with the nearest one that does."""
    names = sorted(valid)
    nearest = difflib.get_close_matches(str(name).lower(), names, cutoff=0.5)
    nearest.sort(key=lambda each: sorted(each) != sorted(str(name).lower()))  # Swapped letters.
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    listed = ", ".join(names[:MOST_NAMES]) + (", …" if len(names) > MOST_NAMES else ".")
    expected = f"Expected one of: {listed}" if names else "None is expected here."
    return f"unknown {what} '{name}'.{hint} {expected}"


def describe(error: BaseException) -> str:
    return str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
