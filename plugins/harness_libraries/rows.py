"""What a table says about a library and about each of its attacks."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from torch import Tensor

    from harness import Setting, Task

UNTARGETED = ("untargeted",)
TARGETED = ("targeted",)
LIBRARY_BATCH = 128
# About 2 GB of activations kept for the backward pass of a ResNet-50.
BATCH_VALUES = 2**24
# As in the references of AutoAttack and DeepFool: the likeliest wrong classes that are tried.
WRONG_CLASSES = 9

FromTask = Mapping[str, Callable[["Task"], Any]]
Need = Callable[["Setting"], str | None]
Search = Callable[["Task"], "Tensor"]
# `positive logits` suit a loss that masks outputs with zeros.
Form = Literal["logits", "positive logits", "probabilities", "unchanged"]
# A range, or the values to choose from.
OptionType = (
    Literal["real", "positive", "non-negative", "fraction", "extent", "mapping"]
    | Literal["2 or more", "10 or more"]
    | tuple[Any, ...]
)


@dataclass(frozen=True)
class Row:
    """One attack. Each parameter of its class that the row does not claim is an option.

    classes: the library's class, or one for each norm.
    traits: passed to `@attack`, with `norms` and `goals`.
    step: the names of its step size and its number of steps. The step then scales with eps.
    from_suite: the arguments that the suite decides, beyond the library's usual ones.
    scaled: options whose default depends on the task.
    defaults: options whose default is not the library's.
    added: options that its runner takes and its class does not, with their defaults.
    hidden: parameters left at the library's default.
    types: options whose range does not follow from their default.
    needs: each gives a reason to skip a model or threat, or None.
    runner: the function of the library's runners that calls it.
    ends_on_boundary: whether it stops so near the boundary that rounding would decide its success.
    trusts_one_draw: whether it keeps or drops a point by one draw of a random model.
    unavailable: why it cannot run here.
    """

    classes: str | Mapping[str, str]
    about: str = ""
    norms: tuple[str, ...] = ("linf",)
    goals: tuple[str, ...] = UNTARGETED + TARGETED
    traits: Mapping[str, Any] = field(default_factory=dict)
    step: tuple[str, str] | None = None
    from_suite: FromTask = field(default_factory=dict)
    scaled: FromTask = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    added: Mapping[str, Any] = field(default_factory=dict)
    hidden: Collection[str] = ()
    types: Mapping[str, OptionType] = field(default_factory=dict)
    needs: Collection[Need] = ()
    runner: str = "plain"
    ends_on_boundary: bool = False
    trusts_one_draw: bool = False
    unavailable: str | None = None

    def class_for(self, norm: str) -> str:
        return self.classes if isinstance(self.classes, str) else self.classes[norm]

    @property
    def class_names(self) -> list[str]:
        return list(dict.fromkeys(map(self.class_for, self.norms)))


@dataclass(frozen=True)
class Library:
    """A table of attacks, with the conventions that hold in all its rows.

    `runners` imports the module of `runner(class_name, task, arguments) -> Tensor` functions. It
    must be defined beside the table, since the cache key covers its file and what that imports.
    """

    owner: str
    module: str
    requirement: str
    attacks_folder: str
    runners: Callable[[], ModuleType]
    rows: Mapping[str, Row]
    from_suite: FromTask
    scaled: FromTask = field(default_factory=dict)
    hidden: Collection[str] = ()
    types: Mapping[str, OptionType] = field(default_factory=dict)

    def summary(self, name: str) -> str:
        row = self.rows[name]
        return f"{self.owner} {' or '.join(row.class_names)}: {row.about}."


def warn(task: "Task", text: str) -> None:
    """Keeps a remark, once, in the run's record."""
    warnings = task.notes.setdefault("warnings", [])
    if text not in warnings:
        warnings.append(text)


def batch_limit(task: "Task") -> int:
    """The images that a library gets at once: 128, or fewer, and noted, for a large model."""
    limit = max(1, BATCH_VALUES // task.model.profile.largest_activation)
    if limit < LIBRARY_BATCH:
        task.notes["batch_size"] = limit
    return min(limit, LIBRARY_BATCH)
