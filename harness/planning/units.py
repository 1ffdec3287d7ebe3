"""Units of work. Each is a pure function of its fields, and is cached under its key."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.components.configured import Configured
from harness.data.sampling import Chunk
from harness.data.splits import Data
from harness.judging.criteria import Misclassification
from harness.judging.judge import verdict
from harness.models.devices import kind_of
from harness.planning.keyed_models import KeyedModel
from harness.planning.probes import Probe, ProbeTask
from harness.records.outcomes import Arrays, Outcome, Record
from harness.search.attempts import Attempt
from harness.search.traits import AttackTraits, attack_traits
from harness.storage.code_fingerprint import CORE, library_digest, logic_digest
from harness.storage.contents import Contents
from harness.storage.fingerprint import digest
from harness.storage.seeds import derive_seed, generator_for, seeded
from harness.storage.store import Store
from harness.threats.threat import Threat

# An attack that reads more data than this stays where the data is.
MOST_VALUES_SENT = 2**28
# The core's code that runs inside a unit. The rest only decides what a unit is given.
INSIDE_A_UNIT = (
    *("threats/*", "judging/*", "search/*", "planning/units", "planning/probes"),
    *("storage/seeds", "data/pixels", "data/splits"),
    *(f"models/{name}" for name in ("adapters", "batches", "classifier", "devices", "eval_mode")),
    *(f"models/{name}" for name in ("gradients", "outputs", "precision", "recurrent")),
    *(f"models/{name}" for name in ("detectors", "feeds", "rejection")),
)
NO_CODE = Contents("")


@cache
def core_digest() -> str:
    files = [file for name in INSIDE_A_UNIT for file in sorted(CORE.glob(f"{name}.py"))]
    return digest([logic_digest(file.read_bytes()) for file in files])


@dataclass(frozen=True)
class RunContext:
    """What all units of a run share."""

    data: Data
    seed: int
    device: torch.device
    store: Store
    # The models that workers attack, each with their kind of device, which may not be this one's.
    on_workers: Mapping[KeyedModel, str]

    @cached_property
    def device_kind(self) -> str:
        return kind_of(self.device)

    @cached_property
    def fingerprint(self) -> str:
        libraries = map(library_digest, ("torch", "numpy"))
        return digest(self.seed, self.device_kind, core_digest(), *libraries)

    @cached_property
    def data_fingerprint(self) -> str:
        return digest(self.data.test, self.data.train if self.data.has_train else None)

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=self.device)


class Inputs(Protocol):
    """What a unit reads as it runs. The last chunk and memo are held, for the next unit."""

    def record_of(self, unit: "Unit") -> Record: ...

    def images(self, chunk: Chunk) -> Tensor: ...

    def memo(self, model: KeyedModel) -> dict[Hashable, Any]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Unit:
    context: RunContext
    model: KeyedModel
    # Of the attack and its threat, or of the probe, with their options.
    code: Contents = NO_CODE
    keeps_images: bool = False

    @cached_property
    def key(self) -> str:
        shared = self.context.fingerprint, self.model.fingerprint, self.code.digest
        return digest(*shared, [unit.key for unit in self.needs], self.identity())

    @property
    def needs(self) -> tuple["Unit", ...]:
        return ()

    @property
    def travels(self) -> bool:
        """Whether a worker computes it."""
        return False

    @property
    def author(self) -> object:
        """Whose code it runs, beside the model's."""
        return None

    @property
    def title(self) -> str:
        return f"Judging {self.model.name}"

    @property
    def job(self) -> Hashable:
        """Neighbouring units of one job are computed together."""
        return self

    def identity(self) -> object:
        """Whatever else can change the result."""
        raise NotImplementedError

    def outcomes(self, job: Sequence["Unit"], inputs: Inputs) -> Iterator[Outcome]:
        """One for each unit of this unit's job."""
        yield Outcome(Record(self.compute(inputs), {}))

    def compute(self, inputs: Inputs) -> Arrays:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class CleanUnit(Unit):
    """Judges a chunk as it is."""

    chunk: Chunk

    @property
    def draws_seed(self) -> int:
        """The same draws of a random model judge every candidate for a chunk."""
        return derive_seed(self.context.seed, "judge", self.chunk.start)

    def identity(self) -> object:
        return "clean", self.chunk

    def compute(self, inputs: Inputs) -> Arrays:
        criterion = Misclassification(self.context.tensor(self.chunk.labels))
        return verdict(self.model.classifier, inputs.images(self.chunk), criterion, self.draws_seed)


@dataclass(frozen=True, eq=False, kw_only=True)
class AttackUnit(Unit):
    """Attacks or certifies the correct images of a chunk at one budget, and judges proposals."""

    clean: CleanUnit
    attack: Configured
    proves: bool
    threat: Threat
    eps: float
    targets: NDArray[np.int64] | None

    @cached_property
    def traits(self) -> AttackTraits:
        return attack_traits(self.attack)

    @property
    def needs(self) -> tuple[Unit, ...]:
        return (self.clean,)

    @cached_property
    def travels(self) -> bool:
        too_much_data = self.traits.reads_data and self.context.data.values > MOST_VALUES_SENT
        return self.model in self.context.on_workers and not too_much_data

    @property
    def author(self) -> object:
        return self.attack.target

    @property
    def title(self) -> str:
        return f"{self.attack.name} on {self.model.name}"

    @property
    def job(self) -> Hashable:
        targets = None if self.targets is None else self.targets.tobytes()
        return self.clean, self.code.digest, self._searched_budget, targets

    @property
    def _searched_budget(self) -> float:
        return self.eps if self.traits.kind_under(self.threat) == "budgeted" else math.inf

    def identity(self) -> object:
        context = self.context
        data = context.data_fingerprint if self.traits.reads_data else None
        if data and not context.data.has_train:
            data = digest(data, context.data.attacked)
        libraries = [library_digest(module) for module in self.traits.requires]
        device = context.on_workers[self.model] if self.travels else context.device_kind
        return "attack", self.proves, libraries, data, device, self.eps, self.targets

    def attempt(self, inputs: Inputs) -> Attempt:
        context, chunk, clean = self.context, self.clean.chunk, inputs.record_of(self.clean).arrays
        search = self.attack.name, self.threat.name, self._searched_budget
        return Attempt(
            attack=partial(self.attack.target, **dict(self.attack.options)),
            kind=self.traits.kind,
            libraries=tuple(self.traits.requires),
            images=inputs.images(chunk).cpu().numpy(),
            labels=chunk.labels,
            targets=self.targets,
            rows=np.flatnonzero(clean["holds"] + clean["picking"]),
            threat=self.threat,
            seed=derive_seed(context.seed, *search, chunk.start),
            draws_seed=self.clean.draws_seed,
            data=context.data if self.traits.reads_data else None,
            metered=self.traits.metered,
            proves=self.proves,
            minds_rejection=self.traits.minds_rejection,
            clean=clean,
        )

    def outcomes(self, job: Sequence[Unit], inputs: Inputs) -> Iterator[Outcome]:
        budgets = [unit.eps for unit in job if isinstance(unit, AttackUnit)]
        yield from self.attempt(inputs).outcomes(self.model.classifier, budgets)

    def stored_images(self) -> Tensor:
        return self.context.tensor(self.context.store.load_images(self.key))


@dataclass(frozen=True, eq=False, kw_only=True)
class ReplayUnit(Unit):
    """Judges the images that an attack made for another model."""

    clean: CleanUnit
    source: AttackUnit

    @property
    def needs(self) -> tuple[Unit, ...]:
        return self.clean, self.source

    def identity(self) -> object:
        return "replay"

    def compute(self, inputs: Inputs) -> Arrays:
        source = self.source
        parameters = inputs.record_of(source).arrays.get("parameters")
        proposals = (
            source.stored_images() if parameters is None else self.context.tensor(parameters)
        )
        return source.attempt(inputs).judged(self.model.classifier, proposals, source.eps)


@dataclass(frozen=True, eq=False, kw_only=True)
class ProbeUnit(Unit):
    """Runs an analysis's probe on a chunk, on an attack's images of it, or on the data."""

    probe: Probe
    chunk: Chunk | None
    source: AttackUnit | None

    @property
    def needs(self) -> tuple[Unit, ...]:
        return (self.source,) if self.source else ()

    @property
    def author(self) -> object:
        return self.probe.function

    @property
    def title(self) -> str:
        return f"Probing {self.model.name}"

    def identity(self) -> object:
        return "probe", self.chunk or self.context.data_fingerprint, self._indices

    @property
    def _indices(self) -> list[int]:
        return self.context.data.test.rows[self.chunk.indices].tolist() if self.chunk else []

    def compute(self, inputs: Inputs) -> Arrays:
        context, chunk, source = self.context, self.chunk, self.source
        seed = derive_seed(context.seed, "probe", chunk.start if chunk else None)
        nothing = torch.empty(0, *context.data.shape, device=context.device)
        targets = source.targets if source else None
        task = ProbeTask(
            model=self.model.classifier,
            data=context.data,
            images=inputs.images(chunk).clone() if chunk else nothing,
            labels=context.tensor(chunk.labels if chunk else np.empty(0, np.int64)),
            targets=None if targets is None else context.tensor(targets),
            adversarial=source.stored_images() if source else nothing,
            seed=seed,
            generator=generator_for(seed, context.device),
            memo=inputs.memo(self.model),
            indices=self._indices,
        )
        with seeded(seed), torch.enable_grad():
            found = self.probe.function(task, **self.probe.arguments)
        return {name: _storable(name, each) for name, each in found.items()}


def _storable(name: str, values: Any) -> NDArray[Any]:
    array = np.array(values.numpy(force=True) if isinstance(values, Tensor) else values)
    if array.dtype.kind not in "buif":
        raise TypeError(f"expected numbers or booleans in '{name}', found {array.dtype}")
    return array
