"""Runs one measure on one model, and checks its answer."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness import InputError, ProbeTask, Threat
from harness.reporting import Configured
from harness_susceptibility.contract import Distances
from harness_susceptibility.survey import Survey

MOST_DRAWN_POINTS = 5000


def probe(
    task: ProbeTask,
    *,
    measure: Configured,
    layer: str,
    split: str,
    size: int | None,
    threat: Threat | None,
) -> dict[str, Any]:
    """The measure's matrices, stacked: one for each budget of `threat`, or one in all."""
    key = "survey", layer, split, size
    if key not in task.memo:
        names = ("train", "test") if split == "all" else (split,)
        splits = [getattr(task.data, name) for name in names]
        model = task.model.without_rejection
        task.memo[key] = Survey(model, splits, layer=layer, size=size, seed=task.seed)
    survey: Survey = task.memo[key]
    if np.count_nonzero(survey.counts) < 2:
        raise InputError(
            f"the model predicts one class for all {len(survey)} surveyed images, "
            "so there is no distance between classes to measure"
        )
    given = measure(survey, threat) if threat else [measure(survey)]
    answers = [_checked(each, survey, measure.name) for each in given]
    if threat and len(answers) != len(threat.eps):
        raise InputError(
            f"expected '{measure.name}' to answer {len(threat.eps)} budgets, found {len(answers)}"
        )
    arrays = {
        "counts": survey.counts,
        "distances": np.stack([each.matrix for each in answers]),
        "unreachable": np.array([each.unreachable for each in answers]),
    }
    if flips := [each.flips for each in answers if each.flips is not None]:
        arrays["flips"] = np.stack(flips)
    if (embedding := answers[0].embedding) is not None:
        drawn = np.random.default_rng(0).permutation(len(survey))[:MOST_DRAWN_POINTS]
        arrays |= {"embedding": np.asarray(embedding)[drawn], "labels": survey.labels[drawn]}
    return arrays


def _checked(answer: Any, survey: Survey, name: str) -> Distances:
    found = answer if isinstance(answer, Distances) else Distances(answer)
    measurable = np.outer(survey.counts, survey.counts) > 0
    np.fill_diagonal(measurable, False)

    def square(values: Any) -> NDArray[Any]:
        # With many classes and budgets, the matrices are most of what is stored.
        matrix: NDArray[Any] = np.asarray(values, "f8" if survey.classes <= 256 else "f4")
        if matrix.shape != measurable.shape:
            raise InputError(
                f"expected '{name}' to give a matrix of shape {measurable.shape}, "
                f"found {matrix.shape}"
            )
        if not (np.isfinite(matrix) & (matrix >= 0))[measurable].all():
            raise InputError(f"'{name}' gave a negative, infinite or NaN value between two classes")
        return matrix

    flips = None if found.flips is None else square(found.flips)
    return Distances(square(found.matrix), flips, found.unreachable, found.embedding)
