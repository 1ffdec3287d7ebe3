"""The work on a model: plants, verifies, and lets noise and an attack search."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness import ProbeTask, Skip, Task, Threat
from harness.reporting import Configured
from harness.search import Norm
from harness_planted.noise import best_of_noise
from harness_planted.planting import Bed, beds

# Shares of a random model's draws: a planted image must be sure, and an attack's only likely.
SURE, LIKELY = 0.9, 0.5


def search_planted(
    probe: ProbeTask, *, attack: Configured, threat: Threat, eps: float, images: int
) -> dict[str, Any]:
    """For each verified image, whether the attack and noise broke it. Or why there is no test."""
    if not isinstance(threat, Norm):
        return _skipped("the threat is no norm ball")
    if threat.queries:
        return _skipped("under a query limit, an image that exists need not be within reach")
    ball = threat.with_full_access()
    key = __name__, repr(ball), eps, images, probe.targets is None
    if key not in probe.memo:
        probe.memo[key] = _planted(probe, ball, eps, images)
    if isinstance(planted := probe.memo[key], str):
        return _skipped(planted)
    found = []
    for bed, _ in planted:
        with bed.installed():
            found.append(probe.success(attack, replace(bed.task, threat=threat)) >= LIKELY)
    return {"found": torch.cat(found), "found_by_noise": torch.cat([each for _, each in planted])}


def _skipped(reason: str) -> dict[str, Any]:
    """As bytes, since the store takes only numbers."""
    return {"skipped": np.frombuffer(reason.encode(), np.uint8)}


def _planted(
    probe: ProbeTask, threat: Threat, eps: float, images: int
) -> list[tuple[Bed, Tensor]] | str:
    """The verified beds, each with which of its images noise breaks. Or why there are none."""
    model = probe.model
    task = Task(model, probe.images, probe.labels, probe.targets, threat, eps, probe.generator)
    if model.predict(probe.images[:2]).shape[1] != model.classes:
        return "the model has outputs beside its classes, such as a rejection"
    try:
        verified = list(_verified(probe, task, images))
    except Skip as skip:
        return str(skip)
    return verified or "no new last layer made an image within the budget surely adversarial"


def _verified(probe: ProbeTask, task: Task, images: int) -> Iterator[tuple[Bed, Tensor]]:
    for bed in beds(task, images):
        with bed.installed():
            if not (is_sound := _is_sound(probe, bed)).any():
                continue
            by_noise = probe.success(best_of_noise, bed.task[is_sound]) >= LIKELY
        yield bed[is_sound], by_noise


def _is_sound(probe: ProbeTask, bed: Bed) -> Tensor:
    """The judge must find the image correct and the planted one adversarial."""
    wrong = probe.success(lambda task: task.images, replace(bed.task, targets=None))
    return (wrong <= 1 - SURE) & (probe.success(lambda _: bed.planted, bed.task) >= SURE)
