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
PILOT_IMAGES = 24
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
    everything, found = Verification(task, model), task.images.clone()
    everything.by_intervals()
    everything.by_slopes(0)
    rows = everything.rows
    found[rows], margins = _attacked(task[rows], task.images[rows], task.eps)
    require_agreement(model, task.model, torch.cat([task.images, found[rows]]))
    order = margins.argsort(stable=True)[: int((margins < math.inf).sum())]
    # If the images that are farthest from broken all fail, so would the others.
    for part in order.tensor_split([PILOT_IMAGES]):
        verification = everything[part]
        verification.by_crown(found, tolerated)
        verification.by_slopes(0)
        verification.by_slopes(steps)
        if budget := round(DOMAINS_PER_EFFORT * effort):
            points = verification.by_branching(steps, budget)
            left = task[rows := verification.rows]
            found[rows], _ = _attacked(left, left.region.project(points), task.eps / 4)
        if not everything.proved[everything.rows[part]].any():
            break
    return everything.proved, found


@torch.enable_grad()
def _attacked(task: Task, start: Tensor, size: float) -> tuple[Tensor, Tensor]:
    """A short PGD. Gives the best points and their margins, infinite if they fool the model."""
    if not len(start):
        return start, start.new_empty(0)
    clean = task.criterion.margin(task.model.predict(task.images))
    search = Search(task, start=start, steering=task.steering(copy=False), clean=clean)
    for step in search.steps(ATTACK_STEPS):
        loss = Criterion.soft_margin if step < ATTACK_STEPS / 2 else Criterion.margin
        search.step(search.gradient(loss), size * (1 - step / ATTACK_STEPS))
        if step >= 2 and search.checking:  # The first steps go most of the way.
            search.finish(search.margins < search.state.clean / (step + 1))
    return search.result(), search.best_scores
