"""Sends attacks to Dask workers, and sees each to its end when workers hang, die or join."""

import logging
import math
import queue
import time
import uuid
import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from distributed import KilledWorker

from harness.components.local_code import local_sources
from harness.execution import worker
from harness.execution.backlog import JOB_PREFIX, Backlog
from harness.execution.connection import local_client, remote_client
from harness.execution.failures import failure_to_load
from harness.execution.identity import Identity
from harness.execution.packing import packed, send_local_code_by_value
from harness.planning.keyed_models import KeyedModel
from harness.planning.units import AttackUnit, Inputs, Unit
from harness.records.errors import InputError, describe
from harness.records.outcomes import Failure, Outcome
from harness.storage.patches import is_torch_altered

# While this many jobs in a row took less than this, each worker has its next one waiting.
RECENT_JOBS, SHORT_JOB_SECONDS = 16, 1
SECONDS_BETWEEN_LOOKS = 1
SUPPLIES_PREFIX = "harness-for-"
DATA = "data"

AttackJob = list[AttackUnit]
logger = logging.getLogger("harness")


class Cluster:
    """A local cluster starts only once there is something to compute. It ends with `resources`."""

    def __init__(
        self,
        workers: int,
        scheduler: str | None,
        device: str,
        time_limit: float,
        resources: ExitStack,
    ) -> None:
        self._workers, self._device, self._time_limit = workers, device, time_limit
        self._resources, self._is_local, self._has_workers = resources, not scheduler, True
        self._client: Any = resources.enter_context(remote_client(scheduler)) if scheduler else None
        self._main = Identity.of_this_process("")  # The workers' device need not be ours.
        workers_own = self._identify_workers() if scheduler else worker.identify(device)
        self._label = workers_own.label(self._main)
        # A checkpoint has none here: it goes with each of its jobs.
        self._models: dict[KeyedModel, bytes | None] = {}

    def take_on(self, models: Iterable[KeyedModel]) -> dict[KeyedModel, str]:
        """The models that can be sent, each with the device and libraries that will attack it."""
        if is_torch_altered():
            logger.warning(
                "Workers would lack your global hooks or patches of torch, so attacks run here"
            )
            return {}
        send_local_code_by_value()
        sendable: set[object] = set()
        for model in models:
            try:
                if not model.checkpoint:
                    self._models[model] = packed(model.classifier)
                    continue
                if (kind := model.curve or model) not in sendable:
                    packed(model.classifier)
                self._models[model] = None
                sendable.add(kind)
            except Exception as error:
                reason = describe(error).partition("\n")[0]
                logger.warning("'%s' cannot be sent, and is attacked here: %s", model.name, reason)
        return dict.fromkeys(self._models, self._label)

    def __call__(
        self, jobs: list[AttackJob], inputs: Inputs
    ) -> Iterator[tuple[Unit, Outcome | Failure]]:
        if self._is_local:
            self._client = self._resources.enter_context(local_client(self._workers))
        self._send_supplies(jobs)
        # Dask blames a dead worker on every job that waited there, so those get a turn alone.
        suspects = []
        for job, future in self._completed(jobs, inputs):
            if future.status == "error" and isinstance(future.exception(), KilledWorker):
                suspects.append(job)
            else:
                yield from zip(job, _results(future, len(job)), strict=True)
        for suspect in suspects:
            ((job, future),) = self._completed([suspect], inputs)
            yield from zip(job, _results(future, len(job)), strict=True)

    def _identify_workers(self) -> Identity:
        """By a task, for which an adaptive cluster starts its first worker."""
        self._threads_of_workers()
        try:
            identity: Identity = self._client.submit(
                worker.identify, self._device, pure=False
            ).result()
        except Exception as error:
            raise InputError(
                f"the workers cannot run attacks: {describe(error)}. "
                "They need this release of adversarial-harness, and the run's device"
            ) from error
        if conflicts := identity.conflicts(self._main):
            raise InputError(
                f"the workers have {', and '.join(conflicts)}. Install the same releases on both"
            )
        return identity

    def _threads_of_workers(self) -> list[int]:
        if self._client.status != "running":
            raise ConnectionError("the scheduler is gone. The same command goes on from here")
        threads = list(self._client.nthreads().values())
        if self._has_workers and not (threads or self._is_local):
            logger.warning("The cluster has no workers. Waiting for one")
        self._has_workers = bool(threads)
        return threads

    def _send_supplies(self, jobs: list[AttackJob]) -> None:
        models = (job[0].model for job in jobs)
        pickled = {each.fingerprint: sent for each in models if (sent := self._models[each])}
        if any(job[0].traits.reads_data for job in jobs):
            pickled[DATA] = packed(jobs[0][0].context.data.in_memory())
        threads = max(1, torch.get_num_threads() // self._workers) if self._is_local else None
        client, self._supplies = self._client, SUPPLIES_PREFIX + self._client.id
        for abandoned in client.run_on_scheduler(_supplies_of_killed_runs):
            self._withdraw(abandoned)
        self._resources.callback(self._withdraw, self._supplies)
        supplies = worker.Supplies(pickled, local_sources(), self._device, threads)
        client.register_plugin(supplies, name=self._supplies)

    def _withdraw(self, supplies: str) -> None:
        if not self._is_local and self._client.status == "running":
            with suppress(OSError, ValueError):  # A worker is gone, or another run was quicker.
                self._client.unregister_worker_plugin(supplies)

    def _completed(self, jobs: list[AttackJob], inputs: Inputs) -> Iterator[tuple[AttackJob, Any]]:
        """Each job with its finished future.

        A long job is sent only to a free worker, or it might wait behind one while others idle.
        """
        waiting, running = deque(jobs), dict[Any, tuple[AttackJob, float]]()
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        durations = deque([math.inf], RECENT_JOBS)
        with closing(Backlog(self._client)) as backlog:
            while waiting or running:
                per_worker = 2 if max(durations) < SHORT_JOB_SECONDS else 1
                threads = self._threads_of_workers()
                while waiting and len(running) < per_worker * max(1, len(threads)):
                    future = self._submit(job := waiting.popleft(), inputs)
                    running[future] = job, time.monotonic()
                    future.add_done_callback(finished.put)
                if not self._is_local:
                    backlog.show(len(waiting), threads)
                try:
                    future = finished.get(timeout=SECONDS_BETWEEN_LOOKS)
                except queue.Empty:
                    continue
                job, start = running.pop(future)
                durations.append(time.monotonic() - start)
                yield job, future

    def _submit(self, job: AttackJob, inputs: Inputs) -> Any:
        model = job[0].model
        if failure := failure_to_load(model):
            return self._client.submit(list, [failure] * len(job), pure=False)
        order = worker.Order(
            pickled_attempt=packed(replace(job[0].attempt(inputs), data=None)),
            budgets=[unit.eps for unit in job],
            keeps_images=[unit.keeps_images for unit in job],
            model=packed(model.classifier) if model.checkpoint else model.fingerprint,
            data=DATA if job[0].traits.reads_data else None,
            main=self._main,
            label=self._label,
            time_limit=self._time_limit,
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # It is a chunk of images.
            # As one value, since Dask would search the arguments for its own kinds of object.
            task = partial(worker.carry_out, self._supplies, order)
            return self._client.submit(task, key=f"{JOB_PREFIX}-{uuid.uuid4().hex}")


def _results(future: Any, count: int) -> list[Outcome | Failure]:
    try:
        return list(future.result())
    except KilledWorker:
        return [Failure("every worker that ran it died, perhaps for lack of memory")] * count
    except Exception as error:
        return [Failure(describe(error))] * count
    finally:
        future.release()


def _supplies_of_killed_runs(dask_scheduler: Any) -> list[str]:
    names = [name for name in dask_scheduler.worker_plugins if name.startswith(SUPPLIES_PREFIX)]
    alive = {SUPPLIES_PREFIX + client for client in dask_scheduler.clients}
    return [name for name in names if name not in alive]
