"""Cohen et al.'s guarantee: a label of probability p under the noise holds within σ Φ⁻¹(p)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

import torch
from pydantic import Field
from scipy.special import ndtr, ndtri
from torch import Tensor

from harness import Number, Proof, Setting, Skip, Task, Threat, certificate
from harness.search import Classifier, Work, decide
from harness_smoothing.defense import Smoothed
from harness_smoothing.sequential import FEWEST_DRAWS, fewest_draws, looks, passes

MOST_DRAWS = 10**7


def _smoothed(model: Classifier) -> Smoothed:
    if isinstance(model.module, Smoothed):
        return model.module
    if any(isinstance(each, Smoothed) for each in model.modules()):
        raise Skip(
            "another step surrounds the defense `smoothing`, whose guarantee then does not hold "
            "for the model: put it first in `defenses`"
        )
    raise Skip("the model is not smoothed: give it `defenses: [{use: smoothing, sigma: 0.25}]`")


def _check(setting: Setting) -> None:
    sigma, threat = _smoothed(setting.model).sigma, setting.threat
    _error_limit(sigma, threat, min(threat.eps), setting.data.shape, **dict(setting.options))


def _work(setting: Setting) -> Work:
    """A pass of the smoothed model is a whole vote."""
    votes, most = _smoothed(setting.model).votes, setting.options.max_draws
    return Work(min(FEWEST_DRAWS, most) / votes, most / votes, gradients=False, calls=0)


@certificate(norms=["l2", "linf", "l1"], check=_check, work=_work)
def smoothing(
    task: Task,
    *,
    alpha: Annotated[Number, Field(ge=1e-15, lt=0.5)] = 0.001,
    max_draws: Annotated[int, Field(ge=1, le=MOST_DRAWS)] = 100_000,
) -> Proof:
    """A statistical L2 guarantee for a model behind the defense `smoothing`."""
    smoothed, shape = _smoothed(task.model), task.images.shape[1:]
    limit = _error_limit(smoothed.sigma, task.threat, task.eps, shape, alpha, max_draws)
    count_errors = partial(_count_errors, task, smoothed, _base_classifier(task, smoothed))
    rows = torch.arange(len(task.images), device=task.images.device)
    return Proof(passes(count_errors, rows, looks(limit, alpha, max_draws)), alpha=alpha)


def _error_limit(
    sigma: float, threat: Threat, eps: float, shape: Sequence[int], alpha: float, max_draws: int
) -> float:
    """The rate of wrong draws below which an image holds in the L2 ball around the threat's."""
    stretch = math.sqrt(math.prod(shape)) if threat.name == "linf" else 1
    limit = float(ndtr(-eps * stretch / sigma))
    if (needed := fewest_draws(limit, alpha)) <= max_draws:
        return limit
    reach = sigma * ndtri(alpha ** (1 / max_draws)) / stretch
    shown = f"no eps above {reach:.3g}" if reach > 0 else "no eps"
    remedy = f", or `max_draws` to at least {math.ceil(needed):,}" if needed <= MOST_DRAWS else ""
    raise Skip(
        f"with sigma {sigma:g}, {max_draws:,} draws can certify {shown}: raise `sigma`{remedy}"
    )


def _base_classifier(task: Task, smoothed: Smoothed) -> Classifier:
    """The real one, and no faster copy: the guarantee is about its decisions."""
    profile = Classifier.of(smoothed.base, task.images).profile
    if profile.batch_dependent or profile.shares_draws:
        raise Skip("the model's answers within a batch are not independent, as the test needs")
    profile = replace(profile, class_order=task.model.profile.class_order)
    return task.model.but(module=smoothed.base, profile=profile)


def _count_errors(
    task: Task, smoothed: Smoothed, base: Classifier, rows: Tensor, draws: int
) -> Tensor:
    """The label is the class to certify, so no draws are spent on choosing one."""
    errors, total, size = torch.zeros_like(rows), len(rows) * draws, base.profile.batch_size
    for start in range(0, total, size):
        places = torch.arange(start, min(start + size, total), device=rows.device) // draws
        drawn = rows[places]
        outputs = base.predict(smoothed.noisy(task.images.index_select(0, drawn), task.generator))
        errors.index_add_(0, places, (decide(outputs) != task.labels[drawn]).long())
    return errors
