"""Sends attacks to Dask workers: a local cluster on loopback, or an existing scheduler's."""

import copy
import logging
import os
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any, cast

import cloudpickle
import dask.config
import torch
from distributed import Client, LocalCluster, as_completed

from harness.components.local_code import local_modules
from harness.errors import InputError, describe
from harness.execution import worker
from harness.execution.dispatch import Ending, Job
from harness.planning.units import AttackUnit, Unit, core_digest

LOOPBACK = "127.0.0.1"
JOBS_IN_FLIGHT_PER_WORKER = 2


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
        self._resources = resources
        self._client = self._connect(scheduler) if scheduler else None
        self._identity = self._identify_workers() if scheduler else worker.identify(device)
        self.device_kind = self._identity[0]

    def _connect(self, address: str) -> Any:
        try:
            client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"--scheduler {address}: {describe(error)}") from error
        return self._resources.enter_context(client)

    def _identify_workers(self) -> tuple[str, str]:
        client: Any = self._client
        if not client.nthreads():
            logging.getLogger("harness").warning("Waiting for the scheduler's first worker")
        try:
            identity = client.submit(worker.identify, self._device, pure=False).result()
        except Exception as error:
            raise InputError(f"the workers cannot run attacks: {describe(error)}") from error
        if identity[1] != core_digest():
            raise InputError("the workers have other releases of adversarial-harness or of torch")
        return cast(tuple[str, str], identity)

    def _start_local(self) -> Any:
        # Dask would have each freed tensor handed back to the system, and faulted in again.
        keep_memory = {"MALLOC_TRIM_THRESHOLD_": 2**30, "MALLOC_MMAP_THRESHOLD_": 2**25}
        settings = {f"distributed.nanny.pre-spawn-environ.{k}": v for k, v in keep_memory.items()}
        self._resources.enter_context(dask.config.set(settings))
        cluster = LocalCluster(
            n_workers=self._workers,
            threads_per_worker=1,
            memory_limit=0,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
        )
        self._resources.enter_context(cluster)
        return self._resources.enter_context(Client(cluster, set_as_default=False))

    def __call__(self, jobs: list[Job]) -> Iterator[tuple[Unit, Ending]]:
        if not jobs:
            return
        client = self._client or self._start_local()
        plugin = self._send_models(client, jobs)
        waiting, finished = iter(jobs), as_completed(loop=client.loop)
        running: dict[Any, Job] = {}
        while True:
            room = JOBS_IN_FLIGHT_PER_WORKER * max(1, len(client.nthreads())) - len(running)
            for job in islice(waiting, max(room, 0)):
                future = self._submit(client, plugin, cast(list[AttackUnit], job))
                running[future] = job
                finished.add(future)
            if not running:
                return
            future = next(finished)
            job = running.pop(future)
            yield from zip(job, _endings(client, future, len(job)), strict=True)

    def _send_models(self, client: Any, jobs: list[Job]) -> str:
        for module in local_modules():  # Workers have no copy of the suite's own files.
            cloudpickle.register_pickle_by_value(module)
        pickled = {}
        for model in {job[0].model for job in jobs}:
            try:
                portable = model.classifier
                if portable.device.type != "cpu":
                    portable = copy.deepcopy(portable).cpu()
                pickled[model.fingerprint] = cloudpickle.dumps(portable)
            except Exception as error:
                message = f"the model '{model.name}' cannot be sent to workers: {describe(error)}"
                raise InputError(message) from error
        name = f"harness-{uuid.uuid4().hex}"
        threads = None if self._client else max(1, torch.get_num_threads() // self._workers)
        client.register_plugin(worker.Models(name, pickled, self._device, threads), name=name)
        self._resources.callback(client.unregister_worker_plugin, name)
        return name

    def _submit(self, client: Any, plugin: str, job: list[AttackUnit]) -> Any:
        order = job[0].attempt(), [unit.eps for unit in job], [unit.keeps_images for unit in job]
        arguments = plugin, job[0].model.fingerprint, cloudpickle.dumps(order), self._identity
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # It is a chunk of images.
            return client.submit(worker.attempt, *arguments, self._time_limit, pure=False)


def _endings(client: Any, future: Any, count: int) -> list[Ending]:
    try:
        endings, hung_worker = future.result()
    except Exception as error:
        return [describe(error)] * count
    future.release()
    if hung_worker:
        with suppress(OSError):  # It cannot answer. Its nanny starts a new one.
            client.run(os._exit, 1, workers=[hung_worker], on_error="ignore")
    return list(endings)
