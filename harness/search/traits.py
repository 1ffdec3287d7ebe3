"""What an attack declares about itself, and where it therefore applies."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar, get_args

from torch import Tensor

from harness.components.configured import Configured
from harness.components.extras import require
from harness.components.registry import Registry
from harness.data.splits import Data
from harness.models.classifier import Classifier
from harness.records.errors import InputError, Skip, unknown
from harness.threats.norms import Norm
from harness.threats.threat import Threat
from harness.threats.transformation import Transformation

Function = TypeVar("Function", bound=Callable[..., Any])
Kind = Literal["budgeted", "scalable", "minimal"]
STEPS_OF_AN_UNKNOWN_ATTACK = 100


@dataclass(frozen=True)
class Setting:
    """What an attack's `check` sees. A model that needs training is not trained yet."""

    model: Classifier
    threat: Threat
    data: Data
    targets: Tensor | None
    options: Any


@dataclass(frozen=True)
class Work:
    """The passes that an image costs: the `fewest` if it breaks at once, and the `most`."""

    fewest: float
    most: float
    # Whether each pass is a gradient, which on a random model is a mean over draws.
    gradients: bool = True
    # The most passes that a chunk takes on top, however few images it has.
    per_chunk: float = 0
    # The most calls of the model for a chunk. By default each call is one pass for each image.
    calls: float | None = None


@dataclass(frozen=True)
class AttackTraits:
    norms: Collection[str] = ("linf", "l2")
    other_threats: bool = False
    transformations: bool = False
    kind: Kind = "budgeted"
    goals: Collection[str] = ("untargeted", "targeted")
    gradient: bool = True
    scores: bool = False
    metered: bool = False
    rejection: bool = False
    one_step: bool = False
    strong: bool = False
    counts: Collection[str] = ("steps", "rounds", "restarts")
    passes: float | None = None
    work: Callable[[Setting], Work] | None = None
    reads_data: bool = False
    requires: Mapping[str, str] = field(default_factory=dict)
    check: Callable[[Setting], None] | None = None

    def suits(self, threat: Threat) -> bool:
        if isinstance(threat, Transformation):
            return threat.name in self.norms or self.transformations
        return threat.name in self.norms or (self.other_threats and not isinstance(threat, Norm))

    @property
    def minds_rejection(self) -> bool:
        return self.rejection or self.metered

    def kind_under(self, threat: Threat) -> Kind:
        """Under a query limit each budget has its own search, which ends at the first success."""
        return "budgeted" if threat.queries else self.kind

    def lacks_access(self, threat: Threat) -> str | None:
        """What it needs that the threat withholds."""
        if self.gradient and threat.access != "gradients":
            return "gradients"
        return "scores" if self.scores and threat.access == "labels" else None


def attack(**traits: Any) -> Callable[[Function], Function]:
    """Declares an attack's traits.

    norms: the threats that it works under, by name.
    other_threats: whether it also works under every threat on pixels that is no norm ball.
    transformations: whether it works under every `Transformation`, by proposing parameters.
    kind: a `budgeted` attack returns images within `task.eps`. A `scalable` one searches once and
        returns a function from eps to images. A `minimal` one returns the nearest that it finds.
    goals: `untargeted`, `targeted` or both.
    gradient: whether it needs the model's gradient.
    scores: whether, without a gradient, it needs more than the model's decisions.
    metered: whether it queries only through `task.ask`, and so may take a whole chunk under a
        query limit. Any other attack then gets one image at a time.
    rejection: whether it takes a model's output for "reject" into account, as a `metered` one
        must. Any other attack gets the model without that output, and is not strong there.
    one_step: whether it takes a single step.
    strong: whether a headline may rest on it alone.
    counts: the options whose product is its number of steps.
    passes: about how many forward passes each step costs an image, for estimates of the time.
    work: gives the `Work` in a `Setting`, where `counts` and `passes` cannot tell it.
    reads_data: whether it reads `task.data`, which then counts in its cache key.
    requires: the modules it imports that may be missing, each with what pip should install.
    check: called before any work. It raises `Skip` where the attack makes no sense, and
        `InputError` for bad options.
    """
    declared = AttackTraits(**traits)
    _require_among("kind", [declared.kind], get_args(Kind))
    _require_among("goal", declared.goals, AttackTraits.goals)

    def mark(function: Function) -> Function:
        function.traits = declared  # type: ignore[attr-defined]
        return function

    return mark


def _require_among(trait: str, values: Collection[str], choices: Collection[str]) -> None:
    for value in set(values) - set(choices):
        raise InputError(unknown(trait, value, choices))


def attack_traits(configured: Configured) -> AttackTraits:
    return getattr(configured.target, "traits", AttackTraits())


def work_of(configured: Configured, setting: Setting) -> Work:
    """What the attack declares, within what the threat allows."""
    traits, threat = attack_traits(configured), setting.threat
    work = traits.work(setting) if traits.work else _counted_work(traits, setting)
    if threat.access != "gradients":
        work = replace(work, gradients=False)
    if limit := threat.queries:
        work = replace(work, fewest=min(work.fewest, limit), most=min(work.most, limit))
    return work


def _counted_work(traits: AttackTraits, setting: Setting) -> Work:
    options = dict(setting.options)
    counts = [options[name] for name in traits.counts if isinstance(options.get(name), int)]
    is_known = counts or traits.one_step or traits.passes
    steps = math.prod(counts) if is_known else STEPS_OF_AN_UNKNOWN_ATTACK
    most = steps * (traits.passes or 1)
    return Work(min(1, most), most, gradients=traits.gradient and not traits.passes)


def require_usable(configured: Configured, registry: Registry) -> None:
    """Its libraries must be there, and so must at least one of the threats that it names."""
    norms, threats = (
        attack_traits(configured).norms,
        [each.name for each in registry.components("threats")],
    )
    if not set(norms) & set(threats):
        _require_among("norm", norms, threats)
    for module, requirement in attack_traits(configured).requires.items():
        require(module, requirement)


def goal_of(threat: Threat) -> str:
    return "targeted" if threat.targeted else "untargeted"


def reason_to_skip(configured: Configured, setting: Setting) -> str | None:
    """Why this attack makes no sense for this model and threat, if it does not."""
    traits, threat = attack_traits(configured), setting.threat
    goal = goal_of(threat)
    if not traits.suits(threat):
        return f"{configured.name} works under {' or '.join(traits.norms)}, not {threat.name}"
    if goal not in traits.goals:
        return f"{configured.name} has no {goal} mode"
    try:
        if traits.check:
            model = setting.model if traits.minds_rejection else setting.model.without_rejection
            traits.check(replace(setting, model=model))
    except Skip as skip:
        return str(skip)
    return None
