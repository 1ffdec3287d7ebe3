"""Croce and Hein's ensemble under this project's conventions."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from harness import Task, attack
from harness_libraries.api import Square, best_over_draws, centred_tiles_fit, shown, warn

NORM_NAMES = {"linf": "Linf", "l2": "L2", "l1": "L1"}
# The DLR loss divides by a gap between the top three outputs, or the top four with a target.
FEWEST_CLASSES = {"apgd-dlr": 3, "apgd-t": 4}
SQUARE = Square(centred_tiles_fit, cuts_windows=tuple(NORM_NAMES))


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
        shown(task),
        norm=NORM_NAMES[task.norm.name],
        eps=task.eps,
        version=version,
        device=task.images.device,
        # Without a seed it would take one from the clock.
        seed=int(torch.randint(2**31, (), generator=task.generator, device=task.images.device)),
    )
    _fit_to_classes(ensemble, task.model.classes)
    names = ensemble.attacks_to_run
    if "square" in names and not SQUARE.fit(ensemble.square, task):
        names.remove("square")
    task.notes.update(version=version, attacks=names)

    def search(members: list[str], part: Task) -> Tensor:
        ensemble.attacks_to_run = members
        found: Tensor = ensemble.run_standard_evaluation(
            part.images, part.labels, batch_size=batch_size
        )[0]
        return found

    with _warnings_noted(ensemble.logger, task), _tracer_restored():
        if task.model.random:
            return best_over_draws(task, [partial(search, [name]) for name in names])
        return search(names, task)


def _fit_to_classes(ensemble: Any, classes: int) -> None:
    """The library assumes at least ten classes, and fails with an index error on fewer."""
    names = ensemble.attacks_to_run
    ensemble.attacks_to_run = [name for name in names if classes >= FEWEST_CLASSES.get(name, 2)]
    for part in ensemble.apgd_targeted, ensemble.fab:
        part.n_target_classes = min(part.n_target_classes, classes - 1)


@contextmanager
def _warnings_noted(logger: logging.Logger, task: Task) -> Iterator[None]:
    """They go into the run's record, not across the progress bar."""
    task.notes.setdefault("warnings", [])

    def collect(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            warn(task, record.getMessage())
        return False

    logger.addFilter(collect)
    try:
        yield
    finally:
        logger.removeFilter(collect)


@contextmanager
def _tracer_restored() -> Iterator[None]:
    """The library's check for dynamic defenses switches off a debugger or a coverage tool."""
    tracer = sys.gettrace()
    try:
        yield
    finally:
        sys.settrace(tracer)
