"""Units of work. Each is a pure function of its fields, and is cached under its key."""

import sys
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.analyses import Probe, ProbeTask
from harness.attacks import Task, attack_traits
from harness.data import Data
from harness.devices import kind_of
from harness.fingerprint import code_digest, digest, library_digest
from harness.judge import admit, judge, verdict
from harness.lineup import Contender
from harness.norms import Norm
from harness.options import Configured
from harness.sampling import Chunk
from harness.seeds import derive_seed, seeded
from harness.store import Arrays, Record, Store

Outcome = tuple[Record, NDArray[np.float32] | None]


@dataclass
class Bench:
    """What all units of a run share."""

    data: Data
    seed: int
    device: torch.device
    store: Store
    records: dict[str, Record] = field(default_factory=dict)
    _held: dict[str, tuple[object, Any]] = field(default_factory=dict)

    @cached_property
    def fingerprint(self) -> str:
        return digest(self.seed, kind_of(self.device), code_digest(sys.modules[__name__]))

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

    def generator(self, seed: int) -> torch.Generator:
        # Not `seed` itself, or it would repeat the draws of the seeded global generator.
        return torch.Generator(self.device).manual_seed(derive_seed(seed, "generator"))


@dataclass(eq=False, kw_only=True)
class Unit:
    bench: Bench
    model: Contender
    needs: tuple["Unit", ...] = ()
    keeps_images: bool = False

    @cached_property
    def key(self) -> str:
        needs = [unit.key for unit in self.needs]
        return digest(self.bench.fingerprint, self.model.fingerprint, needs, self.identity())

    def identity(self) -> object:
        """Whatever else can change the result."""
        raise NotImplementedError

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
    norm: Norm
    eps: float
    targets: NDArray[np.int64] | None

    def __post_init__(self) -> None:
        self.needs = (self.clean,)
        self.traits = attack_traits(self.attack)
        self.search_eps = self.eps if self.traits.kind == "budgeted" else float("inf")

    def identity(self) -> object:
        data = self.bench.data_fingerprint if self.traits.reads_data else None
        if data and not self.bench.data.has_train:
            data = digest(data, self.bench.data.attacked)
        libraries = [library_digest(module) for module in self.traits.requires]
        return "attack", self.attack, libraries, data, self.norm.name, self.eps, self.targets

    def compute(self) -> Outcome:
        bench, chunk = self.bench, self.clean.chunk
        images = bench.images(chunk)
        clean = bench.records[self.clean.key].arrays
        rows = bench.tensor(np.flatnonzero(clean["holds"] + clean["picking"]))
        candidates = images.clone()
        facts = {"forward": 0, "backward": 0, "seconds": 0.0, "notes": {}}
        if len(rows) and self.eps > 0:
            search = (self.clean, self.attack, self.norm, self.search_eps, digest(self.targets))
            if self.traits.kind == "scalable":
                at_budget, facts = bench.hold("search", search, lambda: self._search(images, rows))
                proposed = at_budget(self.eps)
            else:
                proposed, facts = self._search(images, rows)
            candidates[rows] = admit(proposed, images[rows], self.norm, self.eps)
        return Record(self.judged(candidates, self.clean), facts), candidates.cpu().numpy()

    def judged(self, candidates: Tensor, clean: CleanUnit) -> Arrays:
        """The verdict on this unit's candidates by the model of `clean`."""
        bench, chunk = self.bench, clean.chunk
        return judge(
            clean.model.classifier,
            bench.images(chunk),
            candidates,
            bench.tensor(chunk.labels if self.targets is None else self.targets),
            targeted=self.targets is not None,
            norm=self.norm,
            seed=clean.draws_seed,
        )

    def _search(self, images: Tensor, rows: Tensor) -> tuple[Any, dict[str, Any]]:
        bench, chunk, model = self.bench, self.clean.chunk, self.model.classifier
        seed = derive_seed(
            bench.seed, self.attack.name, self.norm.name, self.search_eps, chunk.start
        )
        task = Task(
            model=model,
            images=images[rows],
            labels=bench.tensor(chunk.labels)[rows],
            targets=None if self.targets is None else bench.tensor(self.targets)[rows],
            norm=self.norm,
            eps=self.search_eps,
            generator=bench.generator(seed),
            data=bench.data if self.traits.reads_data else None,
        )
        model.cost.forward = model.cost.backward = 0
        start = time.perf_counter()
        with seeded(seed), torch.enable_grad():
            proposed = self.attack(task)
        if bench.device.type == "cuda":
            torch.cuda.synchronize(bench.device)
        seconds = time.perf_counter() - start
        return proposed, {**vars(model.cost), "seconds": seconds, "notes": task.notes}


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
        return Record(self.source.judged(candidates, self.clean), {}), None


@dataclass(eq=False, kw_only=True)
class ProbeUnit(Unit):
    """Runs an analysis's probe on a chunk, on an attack's images of it, or on the data."""

    probe: Probe
    code: str
    chunk: Chunk | None
    source: AttackUnit | None

    def __post_init__(self) -> None:
        if self.source:
            self.needs = (self.source,)
            self.source.keeps_images = True

    def identity(self) -> object:
        return "probe", self.code, self.chunk or self.bench.data_fingerprint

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
            generator=bench.generator(seed),
            memo=memo,
        )
        with seeded(seed), torch.enable_grad():
            found = self.probe.function(task, **self.probe.arguments)
        arrays = {
            name: np.array(each.numpy(force=True) if isinstance(each, Tensor) else each)
            for name, each in found.items()
        }
        return Record(arrays, {}), None
