"""The work on a model: plants, verifies, and lets noise and an attack search."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from harness import ProbeTask, Skip, Task, Threat
from harness.reporting import Configured
from harness.search import Norm, derive_seed, seeded
from harness_planted.noise import best_of_noise
from harness_planted.planting import Bed, beds

# Shares of a random model's draws: a planted image must be sure, and an attack's need only be likely.
SURE, LIKELY = 0.9, 0.5


def search_planted(
    probe: ProbeTask, *, attack: Configured, threat: Threat, eps: float, images: int
) -> dict[str, Any]:
    """For each verified image, whether the attack and noise broke it. Or why there is no test."""
    try:
        _require_testable(probe, threat)
        planted = _shared_by_attacks(probe, threat.with_full_access(), eps, images)
    except Skip as skip:
        return {"skipped": str(skip)}
    found = []
    for bed, _ in planted:
        with bed.installed():
            found.append(probe.success(attack, replace(bed.task, threat=threat)) >= LIKELY)
    return {"found": torch.cat(found), "found_by_noise": torch.cat([each for _, each in planted])}


def _require_testable(probe: ProbeTask, threat: Threat) -> None:
    if not isinstance(threat, Norm):
        raise Skip("the threat is no norm ball")
    if threat.queries:
        raise Skip("under a query limit, an image that exists need not be within reach")
    if probe.model.predict(probe.images[:2]).shape[1] != probe.model.classes:
        raise Skip("the model has outputs beside its classes, such as a rejection")


def _shared_by_attacks(
    probe: ProbeTask, threat: Threat, eps: float, images: int
) -> list[tuple[Bed, Tensor]]:
    """The verified beds, each with which of its images noise breaks."""
    key = __name__, repr(threat), eps, images, probe.targets is None
    if key not in probe.memo:
        task = Task(
            probe.model, probe.images, probe.labels, probe.targets, threat, eps, probe.generator
        )
        # With a seed of its own, so that it leaves no trace on whichever probe comes first.
        with seeded(derive_seed(probe.seed, "plant")):
            probe.memo[key] = list(_verified(probe, task, images))
    if not probe.memo[key]:
        raise Skip("no new last layer made an image within the budget surely adversarial")
    return list(probe.memo[key])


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
