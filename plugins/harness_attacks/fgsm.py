"""The fast gradient method of Goodfellow, Shlens and Szegedy."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from harness import Task, attack


@attack(kind="scalable", one_step=True)
def fgsm(task: Task) -> Callable[[float], Tensor]:
    """One step up the cross-entropy, in float32. One gradient serves every eps."""

    def loss(outputs: Tensor, goals: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, goals, reduction="none")

    # No faster copy: rounding would flip the sign of tiny gradients, and peers would disagree.
    _, gradient = task.steering(copy=False).gradient(task.images, loss, task.goals)
    direction = task.norm.steepest(-gradient if task.targeted else gradient)
    return lambda eps: (task.images + eps * direction).clamp(0, 1)
