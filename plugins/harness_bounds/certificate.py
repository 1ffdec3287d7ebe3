"""The certificate `bounds`: each stage costs more than the last, and gets what that left open."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from harness import Number, Proof, Setting, Task, certificate
from harness.search import Criterion, Search, Work
from harness_bounds.lowering.model import lowered, require_agreement
from harness_bounds.network import Lowered
from harness_bounds.verification import Verification

# In each array of bounds.
HELD_VALUES = 2**23
CHECKED_IMAGES = 4
ATTACK_STEPS = 8
# Fewer for a network of more connections than this.
PILOT_IMAGES, PILOT_CONNECTIONS = 24, 2**21
DOMAINS_PER_EFFORT = 1000
# What takes as long as this many forward passes: intervals, a domain, and lowering the model.
INTERVAL_PASSES, DOMAIN_PASSES, LOWERING_PASSES = 2, 10, 2000


def _check(setting: Setting) -> None:
    generator = torch.Generator().manual_seed(0)
    noise = torch.rand(CHECKED_IMAGES, *setting.data.shape, generator=generator)
    lowered(setting.model.without_rejection, noise.to(setting.model.device))


def _work(setting: Setting) -> Work:
    """CROWN takes about a pass for each neuron that it refines."""
    domains = DOMAINS_PER_EFFORT * setting.options.effort
    most = setting.model.profile.largest_activation + DOMAIN_PASSES * domains
    return Work(INTERVAL_PASSES, most, gradients=False, per_chunk=LOWERING_PASSES, calls=0)


@certificate(norms=("linf", "l2"), check=_check, work=_work)
def bounds(task: Task, *, effort: Annotated[Number, Field(ge=0, le=1e6)] = 1) -> Proof:
    """Proves images robust by interval bounds, CROWN, optimised slopes and branch and bound."""
    model = lowered(task.model, task.images[:CHECKED_IMAGES])
    size = HELD_VALUES // len(model.network)
    with torch.no_grad():
        parts = [
            _proof(task[start : start + size], model, effort)
            for start in range(0, len(task.images), size)
        ]
    proved, counterexamples = map(torch.cat, zip(*parts, strict=True))
    return Proof(proved, counterexamples)


def _proof(task: Task, model: Lowered, effort: float) -> tuple[Tensor, Tensor]:
    steps, tolerated = round(3 + 7 * effort**0.25), 1.5 + 6 * math.sqrt(effort)
    everything, found, network = Verification(task, model), task.images.clone(), model.network
    everything.by_intervals()
    everything.by_slopes(0)
    rows = everything.rows
    found[rows], broken = _attacked(task[rows], task.images[rows], task.eps)
    require_agreement(model, task.model, torch.cat([task.images, found[rows]]))
    # The images that are farthest from broken go first. If they all fail, so would the others.
    order = task.criterion.margin(network.outputs(network.values(found)))[rows].argsort(stable=True)
    pilot = PILOT_IMAGES * (1 + effort) / max(1, network.weights.nnz / PILOT_CONNECTIONS)
    for part in order[~broken[order]].tensor_split([round(pilot)]):
        verification = everything[part]
        verification.by_crown(found, tolerated)
        verification.by_slopes(steps)
        if budget := round(DOMAINS_PER_EFFORT * effort):
            points = verification.by_branching(steps, budget)
            left = task[verification.rows]
            found[verification.rows], _ = _attacked(left, points, task.eps / 4)
        if not everything.proved[rows[part]].any():
            break
    return everything.proved, found


def _attacked(task: Task, start: Tensor, size: float) -> tuple[Tensor, Tensor]:
    """A short PGD. Gives the best points, and which of them fool the model."""
    if not len(start):
        return start, start.new_zeros(0, dtype=torch.bool)
    start = task.region.project(start)
    if not task.model.differentiable:
        return start, task.confirmed(start)
    clean = task.criterion.margin(task.model.predict(task.images))
    with torch.enable_grad():
        search = Search(task, start=start, steering=task.steering(copy=False), clean=clean)
        for step in search.steps(ATTACK_STEPS):
            loss = Criterion.soft_margin if step < ATTACK_STEPS / 2 else Criterion.margin
            search.step(search.gradient(loss), size * (1 - step / ATTACK_STEPS))
            if step >= 2:  # The first steps go most of the way.
                search.finish(search.margins < search.state.clean / (step + 1))
        return search.result(), search.broken
