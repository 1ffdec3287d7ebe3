"""Croce and Hein's ensemble under this project's conventions."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Task, attack

NORM_NAMES = {"linf": "Linf", "l2": "L2", "l1": "L1"}
# The DLR loss divides by a gap between the top three outputs, or the top four with a target.
FEWEST_CLASSES = {"apgd-dlr": 3, "apgd-t": 4}


@attack(
    norms=list(NORM_NAMES),
    goals=["untargeted"],
    strong=True,
    passes=10_000,
    requires={"pyautoattack": "pyautoattack>=0.2"},
)
def autoattack(
    task: Task,
    *,
    version: Literal["standard", "plus", "rand"] | None = None,
    batch_size: PositiveInt = 250,
) -> Tensor:
    """The reference AutoAttack: its `standard` version, or `rand` for a random model."""
    from pyautoattack import AutoAttack

    version = version or ("rand" if task.model.random else "standard")
    ensemble = AutoAttack(
        task.model,
        norm=NORM_NAMES[task.norm.name],
        eps=task.eps,
        version=version,
        device=task.images.device,
        # Without a seed it would take one from the clock.
        seed=int(torch.randint(2**31, (), generator=task.generator, device=task.images.device)),
    )
    _fit_to_classes(ensemble, task.model.classes)
    with _collected_warnings(ensemble.logger) as warnings:
        found: Tensor = ensemble.run_standard_evaluation(
            task.images, task.labels, batch_size=batch_size
        )[0]
    task.notes.update(version=version, attacks=ensemble.attacks_to_run, warnings=warnings)
    return found


def _fit_to_classes(ensemble: Any, classes: int) -> None:
    """The library assumes at least ten classes, and fails with an index error on fewer."""
    names = ensemble.attacks_to_run
    ensemble.attacks_to_run = [name for name in names if classes >= FEWEST_CLASSES.get(name, 2)]
    for part in ensemble.apgd_targeted, ensemble.fab:
        part.n_target_classes = min(part.n_target_classes, classes - 1)


@contextmanager
def _collected_warnings(logger: logging.Logger) -> Iterator[list[str]]:
    """They go into the run's record, not across the progress bar."""
    warnings: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING and record.getMessage() not in warnings:
            warnings.append(record.getMessage())
        return False

    logger.addFilter(collect)
    try:
        yield warnings
    finally:
        logger.removeFilter(collect)
