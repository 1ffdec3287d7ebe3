"""Units of work. Each is a pure function of its fields, and is cached under its key."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.attacks.attempts import Attempt, Outcome
from harness.attacks.judge import verdict
from harness.attacks.traits import attack_traits
from harness.components.configured import Configured
from harness.data.sampling import Chunk
from harness.data.splits import Data
from harness.devices import kind_of
from harness.models.lineup import Contender
from harness.planning.analyses import Probe, ProbeTask
from harness.seeds import derive_seed, generator_for, seeded
from harness.storage.code_fingerprint import CORE, library_digest, logic_digest
from harness.storage.contents import Contents
from harness.storage.fingerprint import digest
from harness.storage.store import Record, Store

# An attack that reads more data than this stays where the data is.
MOST_VALUES_SENT = 2**28
# The core's code that runs inside a unit. The rest only decides what a unit is given.
INSIDE_A_UNIT = (
    *("attacks/*", "batches", "devices", "seeds", "planning/units"),
    *("data/eight_bits", "data/pixels", "data/splits"),
    *(f"models/{name}" for name in ("adapters", "classifier", "gradients", "lending", "outputs")),
)
NO_CODE = Contents("")


@cache
def core_digest() -> str:
    files = [file for name in INSIDE_A_UNIT for file in sorted(CORE.glob(f"{name}.py"))]
    return digest([logic_digest(file.read_bytes()) for file in files])


@dataclass
class Bench:
    """What all units of a run share."""

    data: Data
    seed: int
    device: torch.device
    store: Store
    # The models that workers attack, each with their kind of device, which may not be this one's.
    on_workers: dict[Contender, str] = field(default_factory=dict)
    # The ledger fills this in, and units read from it what they need of each other.
    records: dict[str, Record] = field(default_factory=dict)
    _held: dict[str, tuple[object, Any]] = field(default_factory=dict)

    @cached_property
    def device_kind(self) -> str:
        return kind_of(self.device)

    @cached_property
    def fingerprint(self) -> str:
        return digest(
            self.seed, self.device_kind, core_digest(), *map(library_digest, ("torch", "numpy"))
        )

    @cached_property
    def data_fingerprint(self) -> str:
        return digest(self.data.test, self.data.train if self.data.has_train else None)

    def hold(self, slot: str, identity: object, make: Callable[[], Any]) -> Any:
        """Keeps the last thing made in each slot, which the next unit often needs too."""
        if slot not in self._held or self._held[slot][0] != identity:
            self._held.pop(slot, None)
            self._held[slot] = identity, make()
        return self._held[slot][1]

    def tensor(self, array: NDArray[Any]) -> Tensor:
        return torch.tensor(array, device=self.device)

    def images(self, chunk: Chunk) -> Tensor:
        take = self.data.test.take
        images: Tensor = self.hold("images", chunk, lambda: take(chunk.indices).to(self.device))
        return images


@dataclass(eq=False, kw_only=True)
class Unit:
    bench: Bench
    model: Contender
    # Of the attack or the probe, with its options.
    code: Contents = NO_CODE
    needs: tuple["Unit", ...] = ()
    keeps_images: bool = False
    # Whether a worker computes it.
    travels: bool = False

    @cached_property
    def key(self) -> str:
        needs = [unit.key for unit in self.needs]
        shared = self.bench.fingerprint, self.model.fingerprint, self.code.digest
        return digest(*shared, needs, self.identity())

    @property
    def author(self) -> object:
        """Whose code it runs, beside the model's."""
        return None

    def identity(self) -> object:
        """Whatever else can change the result."""
        raise NotImplementedError

    @property
    def job(self) -> Hashable:
        """Neighbouring units of one job are computed together."""
        return self

    def outcomes(self, job: Sequence["Unit"]) -> Iterator[Outcome]:
        """One for each unit of this unit's job."""
        yield self.compute()

    def compute(self) -> Outcome:
        raise NotImplementedError


@dataclass(eq=False, kw_only=True)
class CleanUnit(Unit):
    """Judges a chunk as it is."""

    chunk: Chunk

    @property
    def draws_seed(self) -> int:
        """The same draws of a random model judge every candidate for a chunk."""
        return derive_seed(self.bench.seed, "judge", self.chunk.start)

    def identity(self) -> object:
        return "clean", self.chunk

    def compute(self) -> Outcome:
        images, labels = self.bench.images(self.chunk), self.bench.tensor(self.chunk.labels)
        arrays = verdict(self.model.classifier, images, labels, False, self.draws_seed)
        return Record(arrays, {}), None


@dataclass(eq=False, kw_only=True)
class AttackUnit(Unit):
    """Attacks the correct images of a chunk at one budget, and judges the proposals."""

    clean: CleanUnit
    attack: Configured
    norm: str
    eps: float
    targets: NDArray[np.int64] | None

    def __post_init__(self) -> None:
        self.needs = (self.clean,)
        self.traits = attack_traits(self.attack)
        too_much_data = self.traits.reads_data and self.bench.data.values > MOST_VALUES_SENT
        self.travels = self.model in self.bench.on_workers and not too_much_data
        self._search = self.norm, self.eps if self.traits.kind == "budgeted" else math.inf

    def identity(self) -> object:
        data = self.bench.data_fingerprint if self.traits.reads_data else None
        if data and not self.bench.data.has_train:
            data = digest(data, self.bench.data.attacked)
        libraries = [library_digest(module) for module in self.traits.requires]
        device = self.bench.on_workers[self.model] if self.travels else self.bench.device_kind
        return "attack", libraries, data, device, self.norm, self.eps, self.targets

    @property
    def author(self) -> object:
        return self.attack.target

    @property
    def job(self) -> Hashable:
        targets = None if self.targets is None else self.targets.tobytes()
        return self.clean, self.attack, self._search, targets

    def attempt(self) -> Attempt:
        bench, chunk = self.bench, self.clean.chunk
        clean = bench.records[self.clean.key].arrays
        return Attempt(
            attack=partial(self.attack.target, **dict(self.attack.options)),
            kind=self.traits.kind,
            libraries=tuple(self.traits.requires),
            images=bench.images(chunk).cpu().numpy(),
            labels=chunk.labels,
            targets=self.targets,
            rows=np.flatnonzero(clean["holds"] + clean["picking"]),
            norm=self.norm,
            seed=derive_seed(bench.seed, self.attack.name, *self._search, chunk.start),
            draws_seed=self.clean.draws_seed,
            data=bench.data if self.traits.reads_data else None,
        )

    def outcomes(self, job: Sequence[Unit]) -> Iterator[Outcome]:
        budgets = [unit.eps for unit in job if isinstance(unit, AttackUnit)]
        yield from self.attempt().outcomes(self.model.classifier, budgets)


@dataclass(eq=False, kw_only=True)
class ReplayUnit(Unit):
    """Judges the images that an attack made for another model."""

    clean: CleanUnit
    source: AttackUnit

    def __post_init__(self) -> None:
        self.needs = (self.clean, self.source)
        self.source.keeps_images = True

    def identity(self) -> object:
        return "replay"

    def compute(self) -> Outcome:
        candidates = self.bench.tensor(self.bench.store.load_images(self.source.key))
        return Record(
            self.source.attempt().judged(self.model.classifier, candidates, self.source.eps), {}
        ), None


@dataclass(eq=False, kw_only=True)
class ProbeUnit(Unit):
    """Runs an analysis's probe on a chunk, on an attack's images of it, or on the data."""

    probe: Probe
    chunk: Chunk | None
    source: AttackUnit | None

    def __post_init__(self) -> None:
        if self.source:
            self.needs = (self.source,)
            self.source.keeps_images = True

    def identity(self) -> object:
        return "probe", self.chunk or self.bench.data_fingerprint

    @property
    def author(self) -> object:
        return self.probe.function

    def compute(self) -> Outcome:
        bench, chunk, source = self.bench, self.chunk, self.source
        seed = derive_seed(bench.seed, "probe", chunk.start if chunk else None)
        nothing = torch.empty(0, *bench.data.shape, device=bench.device)
        memo: dict[Hashable, Any] = bench.hold("memo", self.model, dict)
        task = ProbeTask(
            model=self.model.classifier,
            data=bench.data,
            images=bench.images(chunk).clone() if chunk else nothing,
            labels=bench.tensor(chunk.labels if chunk else np.empty(0, np.int64)),
            targets=bench.tensor(source.targets) if source and source.targets is not None else None,
            adversarial=bench.tensor(bench.store.load_images(source.key)) if source else nothing,
            seed=seed,
            generator=generator_for(seed, bench.device),
            memo=memo,
        )
        with seeded(seed), torch.enable_grad():
            found = self.probe.function(task, **self.probe.arguments)
        arrays = {
            name: np.array(each.numpy(force=True) if isinstance(each, Tensor) else each)
            for name, each in found.items()
        }
        return Record(arrays, {}), None
