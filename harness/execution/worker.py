"""What runs on a Dask worker: it keeps the run's models, and makes one attempt at a time."""

import pickle
import re
import threading
from dataclasses import replace
from typing import Any

import torch
from distributed import Worker, WorkerPlugin, get_worker

from harness.devices import batch_size, choose_device, kind_of, repeatable_float32
from harness.execution.deadline import OutOfTime
from harness.execution.dispatch import Ending, endings_of
from harness.models.classifier import Classifier
from harness.planning.units import core_digest

# Seeds and costs are the whole process's, so a worker's threads must take turns.
_turn = threading.Lock()


class Models(WorkerPlugin):
    """Dask hands a plugin to each worker once, also to those that join later."""

    def __init__(
        self, name: str, pickled: dict[str, bytes], device: str, threads: int | None
    ) -> None:
        self.name, self._pickled, self.device, self.threads = name, pickled, device, threads
        self._loaded: dict[str, Classifier] = {}

    def setup(self, worker: Worker) -> None:
        """The workers of a node, which Dask numbers in their names, take its GPUs in turn."""
        self.own_device = choose_device(self.device)
        if self.own_device == torch.device("cuda"):
            number = re.search(r"(?:^|-)(\d+)$", str(worker.name))
            self.own_device = torch.device(
                "cuda", int(number[1] if number else 0) % torch.cuda.device_count()
            )

    def get(self, key: str) -> Classifier:
        if key not in self._loaded:
            self._loaded[key] = _moved(pickle.loads(self._pickled[key]), self.own_device)
        return self._loaded[key]


def _moved(model: Classifier, device: torch.device) -> Classifier:
    size = batch_size(device, 4 * model.profile.largest_activation)
    return model.to(device).but(
        device=device,
        profile=replace(model.profile, batch_size=size),
        undefended=model.undefended and _moved(model.undefended, device),
    )


def identify(device: str) -> tuple[str, str]:
    """The kind of device and the code that this worker would compute with."""
    return kind_of(choose_device(device)), core_digest()


def attempt(
    plugin: str, key: str, pickled: bytes, expected: tuple[str, str], time_limit: float
) -> tuple[list[Ending], str | None]:
    """Each budget's ending, and this worker's address if the attack hangs in it."""
    worker: Any = get_worker()
    models: Models = worker.plugins[plugin]
    work, budgets, keeps_images = pickle.loads(pickled)
    if identify(str(models.own_device)) != expected:
        raise RuntimeError(f"the worker {worker.name} has another device or release than the rest")
    endings: list[Ending] = []

    def run() -> None:
        torch.set_num_threads(models.threads or torch.get_num_threads())
        with repeatable_float32(models.own_device):
            outcomes = endings_of(work.outcomes(model, budgets), len(budgets), time_limit)
            for ending, keeps in zip(outcomes, keeps_images, strict=True):
                endings.append(ending if keeps or isinstance(ending, str) else (ending[0], None))

    _turn.acquire()
    thread = threading.Thread(target=run, daemon=True)
    try:
        model = models.get(key)
        thread.start()
        done = -1
        while thread.is_alive() and done < (done := len(endings)):  # The limit is for each unit.
            thread.join(time_limit)
    finally:
        # A hung attack keeps the turn, so that nothing runs beside it until the worker restarts.
        hangs = thread.is_alive()
        if not hangs:
            _turn.release()
    late: list[Ending] = [str(OutOfTime(time_limit))] * len(budgets)
    return (endings + late)[: len(budgets)], worker.address if hangs else None
