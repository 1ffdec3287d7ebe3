"""What runs on a Dask worker: it keeps the run's models, and makes one attempt at a time."""

import os
import pickle
import re
import threading
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from distributed import Worker, WorkerPlugin, get_worker

from harness.execution.allocator import tuned_for_a_worker
from harness.execution.deadline import interrupt
from harness.execution.failures import results_of, too_late
from harness.execution.identity import Identity
from harness.execution.packing import importable
from harness.models.classifier import Classifier
from harness.models.devices import batch_size, choose_device, kind_of, repeatable_float32
from harness.records.outcomes import Failure, Outcome
from harness.search.attempts import Attempt

# How long an attack gets to stop, and then the run to fetch the news, before the process ends.
GRACE_SECONDS = 5

# Seeds and costs are the whole process's, so a worker's threads must take turns.
_turn = threading.Lock()
# Python 3.11 cannot parse source in two threads at once.
_parsing = threading.Lock()


def identify(device: str) -> Identity:
    with _parsing:
        return Identity.of_this_process(kind_of(choose_device(device)))


class Supplies(WorkerPlugin):
    """A run's models, data and files. Dask hands a plugin to each worker once, as it joins."""

    def __init__(
        self, pickled: dict[str, bytes], sources: dict[str, bytes], device: str, threads: int | None
    ) -> None:
        self.sources = sources
        self._pickled, self._device_name, self._threads = pickled, device, threads
        self._opened: dict[str, Any] = {}

    def setup(self, worker: Worker) -> None:
        self.threads = self._threads or worker.state.nthreads
        self._worker_name = str(worker.name)

    @cached_property
    def device(self) -> torch.device:
        """Not in `setup`, where starting a GPU would hold up the worker's heartbeat."""
        return own_device(self._device_name, self._worker_name)

    def __getitem__(self, key: str | bytes) -> Any:
        """What comes pickled in place of a key is not kept."""
        if isinstance(key, bytes):
            item = pickle.loads(key)
            return _moved(item, self.device) if isinstance(item, Classifier) else item
        if key not in self._opened:
            self._opened[key] = self[self._pickled[key]]
        return self._opened[key]


def own_device(device: str, worker_name: str) -> torch.device:
    """The workers of a node, which Dask numbers in their names, take its GPUs in turn."""
    number = re.search(r"(?:^|-)(\d+)$", worker_name)
    return choose_device(device, turn=int(number[1]) if number else 0)


def _moved(model: Classifier, device: torch.device) -> Classifier:
    size = batch_size(device, model.profile)
    return model.to(device).but(
        device=device,
        profile=replace(model.profile, batch_size=size),
        undefended=model.undefended and _moved(model.undefended, device),
    )


@dataclass(frozen=True)
class Order:
    """One job. `model` and `data` are keys of the supplies, and `label` is in the units' keys."""

    pickled_attempt: bytes
    budgets: list[float]
    keeps_images: list[bool]
    model: str | bytes
    data: str | None
    main: Identity
    label: str
    time_limit: float


def carry_out(supplies_name: str, order: Order) -> list[Outcome | Failure]:
    """The attack runs in a thread of its own, which this one watches."""
    worker: Any = get_worker()
    supplies: Supplies = worker.plugins[supplies_name]
    identity = identify(str(supplies.device))
    if conflicts := identity.conflicts(order.main):
        raise RuntimeError(f"the worker {worker.name} has {', and '.join(conflicts)}")
    if (label := identity.label(order.main)) != order.label:
        raise RuntimeError(
            f"the worker {worker.name} has {label} where the first had {order.label}"
        )
    results: list[Outcome | Failure] = []

    def run() -> None:
        with closing(_outcomes(order, supplies)) as outcomes:
            for result in results_of(outcomes, len(order.budgets), order.time_limit):
                results.append(result)

    thread = threading.Thread(target=run, daemon=True)
    task = worker.state.tasks[worker.get_current_task()]
    _turn.acquire()
    if task.state == "cancelled":
        _turn.release()
        return []
    thread.start()
    if _comes_to_an_end(thread, results, order.time_limit, task):
        _turn.release()
    else:  # It keeps the turn, so that nothing runs beside it. The nanny starts a new worker.
        threading.Timer(GRACE_SECONDS, os._exit, [1]).start()
    late = [too_late(order.time_limit)] * len(order.budgets)
    return [*results, *late][: len(order.budgets)]


def _comes_to_an_end(
    thread: threading.Thread, results: list[Outcome | Failure], time_limit: float, task: Any
) -> bool:
    """Waits for it. Only a thread that is stuck outside Python outlasts its deadline."""
    done, patience = None, 0.0
    while thread.is_alive():
        if len(results) != done:  # The limit is for each unit.
            done, patience = len(results), time.monotonic() + time_limit + GRACE_SECONDS
        if task.state == "cancelled":  # Its run was stopped.
            interrupt(thread)
            patience = min(patience, time.monotonic() + GRACE_SECONDS)
        if time.monotonic() > patience:
            return False
        thread.join(1)
    return True


def _outcomes(order: Order, supplies: Supplies) -> Generator[Outcome, None, None]:
    torch.set_num_threads(supplies.threads)
    with importable(supplies.sources), repeatable_float32(supplies.device), tuned_for_a_worker():
        attempt: Attempt = pickle.loads(order.pickled_attempt)
        attempt = replace(attempt, data=supplies[order.data] if order.data else None)
        outcomes = attempt.outcomes(supplies[order.model], order.budgets)
        for (record, images), keeps in zip(outcomes, order.keeps_images, strict=True):
            yield Outcome(record, images if keeps else None)
