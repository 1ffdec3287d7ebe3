"""The fast gradient method of Goodfellow, Shlens and Szegedy."""

from collections.abc import Callable

from torch import Tensor

from harness import Task, attack
from harness.search import Criterion, Search


@attack(kind="scalable", one_step=True)
def fgsm(task: Task) -> Callable[[float], Tensor]:
    """One step up the cross-entropy, in float32. One gradient serves every eps."""
    # No faster copy: rounding would flip the sign of tiny gradients, and peers would disagree.
    search = Search(task, steering=task.steering(copy=False))
    direction = task.threat.steepest(search.gradient(Criterion.cross_entropy, observed=False))
    return lambda eps: (task.images + eps * direction).clamp(0, 1)
