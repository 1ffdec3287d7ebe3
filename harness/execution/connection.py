"""Dask clients: for a local cluster on loopback, and for an existing scheduler."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distributed import Client, LocalCluster
from distributed.utils import silence_logging_cmgr

from harness.records.errors import InputError, describe

LOOPBACK = "127.0.0.1"
# A terminal sends Ctrl-C to the workers too, but ending them is the run's business.
IGNORE_CTRL_C = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"


@contextmanager
def local_client(workers: int) -> Iterator[Any]:
    with (
        _environment_restored(),  # Dask leaves its workers' thread limits in ours.
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=0,
            host=LOOPBACK,
            dashboard_address=f"{LOOPBACK}:0",
            worker_dashboard_address=f"{LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            preload=[IGNORE_CTRL_C],
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def _environment_restored() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def remote_client(address: str) -> Iterator[Any]:
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--scheduler {address}: {describe(error)}") from error
    with silence_logging_cmgr(logging.CRITICAL), client:
        yield client
