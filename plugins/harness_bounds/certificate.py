"""The certificate `bounds`: each stage costs more than the last, and gets what that left open."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from harness import Number, Proof, Setting, Task, certificate
from harness.search import Criterion, Search
from harness_bounds.lowering.model import lowered, require_agreement
from harness_bounds.network import Lowered
from harness_bounds.verification import Verification

# Of each array of bounds.
HELD_VALUES = 2**23
ATTACK_STEPS = 8
DOMAINS_PER_EFFORT = 1000


def _check(setting: Setting) -> None:
    noise = torch.rand(4, *setting.data.shape, generator=torch.Generator().manual_seed(0))
    lowered(setting.model, noise.to(setting.model.device))


@certificate(norms=("linf", "l2"), check=_check, counts=(), passes=500)
def bounds(task: Task, *, effort: Annotated[Number, Field(ge=0, le=1e6)] = 1) -> Proof:
    """Proves images robust by interval bounds, CROWN, optimised slopes and branch and bound."""
    model = lowered(task.model, task.images[:4])
    size = max(1, HELD_VALUES // len(model.network))
    with torch.no_grad():
        parts = [
            _proof(task[start : start + size], model, effort)
            for start in range(0, len(task.images), size)
        ]
    proved, counterexamples = map(torch.cat, zip(*parts, strict=True))
    return Proof(proved, counterexamples)


def _proof(task: Task, model: Lowered, effort: float) -> tuple[Tensor, Tensor]:
    steps, tolerated = round(3 + 7 * effort**0.25), 1.5 + 20 * math.sqrt(effort)
    verification, found = Verification(task, model), task.images.clone()

    def attack(start: Tensor) -> None:
        if len(rows := verification.rows):
            found[rows], broken = _attacked(task[rows], start[rows])
            verification.leave(broken)

    verification.by_intervals()
    verification.by_slopes(0)
    attack(task.images)
    require_agreement(model, task.model, torch.cat([task.images, found]))
    verification.by_crown(found, tolerated)
    verification.by_slopes(0)
    verification.by_slopes(steps)
    if budget := round(DOMAINS_PER_EFFORT * effort):
        points = verification.by_branching(steps, budget)
        verification.leave(verification.proved[verification.rows])
        attack(task.region.project(points))
    return verification.proved, found


def _attacked(task: Task, start: Tensor) -> tuple[Tensor, Tensor]:
    """A short PGD. Gives the best points, and which of them fool the model."""
    with torch.enable_grad():
        search = Search(task, start=start, steering=task.steering(copy=False))
        for step in search.steps(ATTACK_STEPS):
            loss = Criterion.soft_margin if step < ATTACK_STEPS / 2 else Criterion.margin
            search.step(search.gradient(loss), task.eps * (1 - step / ATTACK_STEPS))
        return search.result(), search.broken
