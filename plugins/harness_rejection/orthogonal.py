"""Orthogonal projected gradient descent (Bryniarski et al., 2022)."""

from typing import Annotated

from pydantic import Field, PositiveInt
from torch import Tensor

from harness import Number, Setting, Skip, Task, attack
from harness.search import Criterion, Search, excess_of, gradient_if_any

# The authors' code takes an image for fooled from this lead on.
LEAST_LEAD = 0.05
# Its steps are 1/255 in a budget of 8/255.
STEP_SHARE = 1 / 8


def _check(setting: Setting) -> None:
    if not setting.model.rejects:
        raise Skip("orthogonal-pgd needs a model with `reject`")


@attack(rejection=True, check=_check, passes=4)
def orthogonal_pgd(
    task: Task,
    *,
    steps: PositiveInt = 100,
    step_size: Annotated[Number, Field(gt=0)] | None = None,
    orthogonal: bool = True,
) -> Tensor:
    """Follows the classifier's gradient until the image is fooled, and then the detector's.

    Each loses its part along the other. Without `orthogonal` it is the paper's selective descent.
    """
    size = task.step_size(step_size or STEP_SHARE * task.eps, steps)
    search = Search(task, steering=task.steering(copy=False))
    alarm = task.model.detector or task.model
    for _ in search.steps(steps):
        fooling = search.gradient(Criterion.cross_entropy)
        hiding = gradient_if_any(lambda images: -excess_of(alarm(images)), search.points)
        hiding = 0 * fooling if hiding is None else hiding
        if orthogonal:
            fooling, hiding = _without(fooling, hiding), _without(hiding, fooling)
        is_fooled = search.criterion.lead(search.outputs) > LEAST_LEAD
        search.step(hiding.where(is_fooled.view(-1, 1, 1, 1), fooling), size)
    return search.result()


def _without(gradient: Tensor, other: Tensor) -> Tensor:
    """The part of each `gradient` that is orthogonal to the `other`."""
    along, square = ((each * other).sum((1, 2, 3), keepdim=True) for each in (gradient, other))
    return gradient - along / (square + 1e-20) * other
