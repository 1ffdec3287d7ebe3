"""Shows a scheduler the jobs that a run holds back, so that an adaptive cluster grows for them."""

import uuid
from typing import Any

# Dask expects of a task the time that others with the same start of their keys took.
JOB_PREFIX = "attack"
NO_WORKER_HAS = {"harness-backlog": 1}
MOST_PLACEHOLDERS = 2048


class Backlog:
    """Tasks that no worker can take. Dask counts them as work to be done when it scales."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._placeholders: list[Any] = []

    def show(self, jobs: int, threads: list[int]) -> None:
        """`threads` are those of each worker. Dask scales by threads, and a job takes them all."""
        wanted = min(jobs * max(threads, default=1), max(MOST_PLACEHOLDERS, 2 * sum(threads)))
        while len(self._placeholders) > wanted:
            self._placeholders.pop().release()
        if missing := range(wanted - len(self._placeholders)):
            # A group of their own, or Dask might deal out the real jobs in runs to one worker.
            group = f"{JOB_PREFIX}-{uuid.uuid4().hex}"
            keys = [(group, number) for number in missing]
            self._placeholders += self._client.map(int, missing, key=keys, resources=NO_WORKER_HAS)

    def close(self) -> None:
        self.show(0, [])
