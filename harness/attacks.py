"""What an attack declares about itself, and what it is given."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, get_args

import torch
from torch import Tensor

from harness.classifier import Classifier
from harness.data import Data
from harness.errors import InputError, Skip, unknown
from harness.extras import require
from harness.judge import confirm
from harness.norms import NORMS, Norm
from harness.options import Configured
from harness.steering import Steering
from harness.threats import Threat

Function = TypeVar("Function", bound=Callable[..., Any])
Kind = Literal["budgeted", "scalable", "minimal"]


@dataclass(frozen=True)
class Task:
    """A chunk of images to attack. They are the attack's own copy, on the model's device."""

    model: Classifier
    images: Tensor
    labels: Tensor
    targets: Tensor | None = None
    norm: Norm = NORMS["linf"]
    eps: float = float("inf")
    generator: torch.Generator | None = None
    data: Data | None = None
    # Whatever JSON the attack leaves here is kept in run.json.
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def targeted(self) -> bool:
        return self.targets is not None

    @property
    def goals(self) -> Tensor:
        """The class to reach if `targeted`, else the class to leave."""
        return self.labels if self.targets is None else self.targets

    def step_size(self, chosen: float | None, steps: int) -> float:
        """The user's step, or one that scales with the budget. How far it can reach is noted."""
        step = chosen or self.eps * max(0.25, 2.5 / steps)
        self.notes.update(steps=steps, reach=steps * step / self.eps)
        return step

    def steering(self, model: Classifier | None = None, **limits: bool) -> Steering:
        """The fast path for the model, or for a view of it. Its choices are noted."""
        steering = Steering(model or self.model, self.images, **limits)
        self.notes.setdefault("steering", steering.choices)
        return steering

    def confirmed(self, images: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Which of `images`, candidates for the task's `rows`, fool the real model by a margin."""
        return confirm(self.model, images, self.goals[rows], targeted=self.targeted)


@dataclass(frozen=True)
class Setting:
    """What an attack's `check` sees. A model that needs training is not trained yet."""

    model: Classifier
    threat: Threat
    data: Data
    targets: Tensor | None
    options: Any


@dataclass(frozen=True)
class AttackTraits:
    norms: Collection[str] = ("linf", "l2")
    kind: Kind = "budgeted"
    goals: Collection[str] = ("untargeted", "targeted")
    gradient: bool = True
    one_step: bool = False
    strong: bool = False
    reads_data: bool = False
    requires: Mapping[str, str] = field(default_factory=dict)
    check: Callable[[Setting], None] | None = None


def attack(**traits: Any) -> Callable[[Function], Function]:
    """Declares an attack's traits.

    norms: the norms it works under.
    kind: a `budgeted` attack returns images within `task.eps`. A `scalable` one searches once and
        returns a function from eps to images. A `minimal` one returns the nearest that it finds.
    goals: `untargeted`, `targeted` or both.
    gradient: whether it needs the model's gradient.
    one_step: whether it takes a single step.
    strong: whether a headline may rest on it alone.
    reads_data: whether it reads `task.data`, which then counts in its cache key.
    requires: the modules it imports that may be missing, each with what pip should install.
    check: called before any work. It raises `Skip` where the attack makes no sense, and
        `InputError` for bad options.
    """
    declared = AttackTraits(**traits)
    choices: dict[str, Collection[str]] = {
        "kind": get_args(Kind),
        "norm": NORMS,
        "goal": AttackTraits.goals,
    }
    given: dict[str, Collection[str]] = {
        "kind": [declared.kind],
        "norm": declared.norms,
        "goal": declared.goals,
    }
    for trait, values in given.items():
        for value in set(values) - set(choices[trait]):
            raise InputError(unknown(trait, value, choices[trait]))

    def mark(function: Function) -> Function:
        function.traits = declared  # type: ignore[attr-defined]
        return function

    return mark


def attack_traits(configured: Configured) -> AttackTraits:
    return getattr(configured.target, "traits", AttackTraits())


def require_libraries(configured: Configured) -> None:
    for module, requirement in attack_traits(configured).requires.items():
        require(module, requirement)


def reason_to_skip(configured: Configured, setting: Setting) -> str | None:
    """Why this attack makes no sense for this model and threat, if it does not."""
    traits, threat = attack_traits(configured), setting.threat
    goal = "targeted" if threat.targeted else "untargeted"
    if threat.norm not in traits.norms:
        return f"{configured.name} works under {' or '.join(traits.norms)}, not {threat.norm}"
    if goal not in traits.goals:
        return f"{configured.name} has no {goal} mode"
    try:
        if traits.check:
            traits.check(setting)
    except Skip as skip:
        return str(skip)
    return None
