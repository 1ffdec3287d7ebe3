"""The work on models that an analysis can ask for. Naming these classes imports no torch."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from harness.components.configured import Configured
from harness.components.options import Options
from harness.records.outcomes import Arrays
from harness.records.schemas import Trial

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from harness.data.splits import Data
    from harness.models.classifier import Classifier
    from harness.search.task import Task
    from harness.search.traits import AttackTraits
    from harness.threats.threat import Threat

Measured = Mapping[Hashable, Arrays]


@dataclass(frozen=True)
class Study:
    """What a suite will run. It is seen before training and after, so must not be measured."""

    models: Mapping[str, Classifier]
    threats: Mapping[str, Threat]
    attacks: Mapping[str, Configured]
    trials: list[Trial]
    data: Data
    classes: int
    declared: Mapping[str, AttackTraits]

    def traits(self, attack: str) -> AttackTraits:
        return self.declared[attack]


@dataclass(frozen=True)
class Probe:
    """Cached work on a model: `function(task: ProbeTask, **arguments)` returns named arrays.

    By default it runs on each chunk of the attacked images, and the arrays are joined along their
    first axis. With `trial` it also gets that trial's adversarial images. With `scope="first"` it
    runs on the first chunk only; with `scope="data"`, once, and reads `task.data` for itself.
    `arguments` are JSON values, arrays, paths, options or components: they count in the cache key.
    """

    label: Hashable
    model: str
    function: Callable[..., Mapping[str, Any]]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    trial: Trial | None = None
    scope: Literal["sample", "first", "data"] = "sample"


class Replay(NamedTuple):
    """A trial's adversarial images, judged on another model. They count in its worst case."""

    trial: Trial
    model: str


@dataclass(frozen=True)
class ProbeTask:
    """`images` and `labels` are empty under `scope="data"`, and `adversarial` without a trial."""

    model: Classifier
    data: Data
    images: Tensor
    labels: Tensor
    targets: Tensor | None
    adversarial: Tensor
    seed: int
    generator: torch.Generator
    # For sharing costly steps between the probes of one model. Results must not depend on it.
    memo: dict[Hashable, Any]
    # Each image's position in the source's test images.
    indices: list[int]

    def success(self, attack: Configured | Callable[[Task], Tensor], task: Task) -> Tensor:
        """Runs an attack on a task of the probe's making as a unit would: seeded, limited, judged.

        Gives the share of the model's draws in which each image is broken within `task.eps`. A
        plain function counts as a budgeted attack. Give the probe the `trial` of a suite's attack,
        so that its key covers the attack's libraries and data.
        """
        from harness.search.attempts import Attempt
        from harness.search.traits import AttackTraits, attack_traits
        from harness.storage.seeds import derive_seed

        traits = attack_traits(attack) if isinstance(attack, Configured) else AttackTraits()
        attempt = Attempt(
            attack=attack,
            kind=traits.kind,
            libraries=tuple(traits.requires),
            images=task.images.cpu().numpy().copy(),
            labels=task.labels.cpu().numpy().copy(),
            targets=None if task.targets is None else task.targets.cpu().numpy(),
            rows=np.arange(len(task.images)),
            threat=task.threat,
            seed=derive_seed(self.seed, "attack"),
            draws_seed=derive_seed(self.seed, "judge"),
            data=self.data if traits.reads_data else None,
            metered=traits.metered,
            minds_rejection=traits.minds_rejection,
        )
        is_unbounded = traits.kind_under(task.threat) == "minimal"
        (outcome,) = attempt.outcomes(task.model, [math.inf if is_unbounded else task.eps])
        success = task.images.new_tensor(1 - outcome.record.arrays["holds"])
        if is_unbounded:
            found = task.images.new_tensor(outcome.record.arrays.get("parameters", outcome.images))
            success *= task.threat.allows(found, task.images, task.eps)
        return success


class Probing(Options):
    """The half of an analysis that joins the plan."""

    def probes(self, study: Study) -> Iterable[Probe]:
        """The work that needs a model. Raises `InputError` for options that do not fit."""
        return ()

    def replays(self, study: Study) -> Iterable[Replay]:
        """Images to try on other models. Their figures arrive in the table `_replays`."""
        return ()
