"""The fast gradient method of Goodfellow, Shlens and Szegedy."""

from collections.abc import Callable

from torch import Tensor

from harness import Task, attack
from harness.search import Criterion, Search

# The multiplications from which one gradient earns back the making and trying of a faster copy.
WORTH_A_COPY = 4 * 10**9


@attack(kind="scalable", one_step=True)
def fgsm(task: Task) -> Callable[[float], Tensor]:
    """One step up the cross-entropy, in float32. One gradient serves every eps."""
    # Lower precision would flip the sign of small gradients, and peers would disagree.
    work = len(task.images) * task.model.profile.multiplications
    search = Search(task, steering=task.steering(bfloat16=False, copy=work >= WORTH_A_COPY))
    direction = task.threat.steepest(search.gradient(Criterion.cross_entropy, observed=False))
    return lambda eps: (task.images + eps * direction).clamp(0, 1)
