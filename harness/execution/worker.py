"""What runs on a Dask worker: it keeps the run's models, and makes one attempt at a time."""

import pickle
import queue
import re
import threading
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from distributed import Worker, WorkerPlugin, get_worker

from harness.attacks.attempts import Attempt, Outcome
from harness.devices import batch_size, choose_device, kind_of, repeatable_float32
from harness.execution.deadline import OutOfTime
from harness.execution.endings import Ending, endings_of
from harness.memory import reusing_freed_memory
from harness.models.classifier import Classifier
from harness.planning.units import core_digest

# Seeds and costs are the whole process's, so a worker's threads must take turns.
_turn = threading.Lock()


class Identity(NamedTuple):
    """What a worker computes with. Results are cached under it, so all must agree."""

    device_kind: str
    code: str


def identify(device: str) -> Identity:
    return Identity(kind_of(choose_device(device)), core_digest())


class Supplies(WorkerPlugin):
    """A run's models and data, by key. Dask hands a plugin to each worker once, as it joins."""

    def __init__(self, pickled: dict[str, bytes], device: str, threads: int | None) -> None:
        self._pickled, self._device_name, self._threads = pickled, device, threads
        self._opened: dict[str, Any] = {}

    def setup(self, worker: Worker) -> None:
        self.threads = self._threads or worker.state.nthreads
        self.device = own_device(choose_device(self._device_name), str(worker.name))

    def __getitem__(self, key: str) -> Any:
        if key not in self._opened:
            item = pickle.loads(self._pickled[key])
            self._opened[key] = _moved(item, self.device) if isinstance(item, Classifier) else item
        return self._opened[key]


def own_device(device: torch.device, worker_name: str) -> torch.device:
    """The workers of a node, which Dask numbers in their names, take its GPUs in turn."""
    if device != torch.device("cuda"):
        return device
    number = re.search(r"(?:^|-)(\d+)$", worker_name)
    return torch.device("cuda", int(number[1] if number else 0) % torch.cuda.device_count())


def _moved(model: Classifier, device: torch.device) -> Classifier:
    size = batch_size(device, 4 * model.profile.largest_activation)
    return model.to(device).but(
        device=device,
        profile=replace(model.profile, batch_size=size),
        undefended=model.undefended and _moved(model.undefended, device),
    )


@dataclass(frozen=True)
class Order:
    """One job. `model` and `data` are keys of the supplies."""

    attempt: Attempt
    budgets: list[float]
    keeps_images: list[bool]
    model: str
    data: str | None
    identity: Identity
    time_limit: float


class Reply(NamedTuple):
    endings: list[Ending]
    # The worker's address if the attack hangs in it. Only ending the process stops a thread.
    hung: str | None


def carry_out(supplies_name: str, pickled_order: bytes) -> Reply:
    worker: Any = get_worker()
    supplies: Supplies = worker.plugins[supplies_name]
    order: Order = pickle.loads(pickled_order)
    if identify(str(supplies.device)) != order.identity:
        raise RuntimeError(f"the worker {worker.name} has another device or release than the rest")
    outcomes = _outcomes(order, supplies, supplies[order.model])
    finished: queue.SimpleQueue[Ending] = queue.SimpleQueue()

    def run() -> None:
        try:
            with closing(outcomes):
                for ending in endings_of(outcomes, len(order.budgets), order.time_limit):
                    finished.put(ending)
        finally:  # A hung attack keeps the turn, so that nothing runs beside it.
            _turn.release()

    _turn.acquire()
    threading.Thread(target=run, daemon=True).start()
    endings: list[Ending] = []
    try:
        for _ in order.budgets:
            endings.append(finished.get(timeout=order.time_limit))
    except queue.Empty:
        late = [str(OutOfTime(order.time_limit))] * (len(order.budgets) - len(endings))
        return Reply([*endings, *late], worker.address)
    return Reply(endings, None)


def _outcomes(
    order: Order, supplies: Supplies, model: Classifier
) -> Generator[Outcome, None, None]:
    torch.set_num_threads(supplies.threads)
    attempt = replace(order.attempt, data=supplies[order.data] if order.data else None)
    with repeatable_float32(supplies.device), reusing_freed_memory():
        outcomes = attempt.outcomes(model, order.budgets)
        for (record, images), keeps in zip(outcomes, order.keeps_images, strict=True):
            yield record, images if keeps else None
