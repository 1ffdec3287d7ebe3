"""torchattacks' FGSM, PGD and C&W. Options keep its names and, but for the step, its defaults."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from harness import Number, Task, attack
from harness_torchattacks.bridge import REQUIRES, AboveZero, Adapter, generate


@attack(norms=["linf"], one_step=True, requires=REQUIRES)
def fgsm(task: Task) -> Tensor:
    """torchattacks' FGSM."""
    return generate("FGSM", task, eps=task.eps)


@attack(requires=REQUIRES)
def pgd(
    task: Task,
    *,
    steps: PositiveInt = 10,
    alpha: Annotated[Number, Field(gt=0)] | None = None,
    random_start: bool = True,
) -> Tensor:
    """torchattacks' PGD or PGDL2, with a step that scales with eps."""
    return generate(
        {"linf": "PGD", "l2": "PGDL2"}[task.norm.name],
        task,
        eps=task.eps,
        alpha=task.step_size(alpha, steps),
        steps=steps,
        random_start=random_start,
    )


@attack(kind="minimal", norms=["l2"], requires=REQUIRES)
def cw(
    task: Task,
    *,
    c: PositiveFloat = 1.0,
    kappa: NonNegativeFloat = 0.0,
    steps: PositiveInt = 50,
    lr: PositiveFloat = 0.01,
) -> Tensor:
    """torchattacks' CW, which has one fixed c."""
    # It masks outputs with zeros, so where all are negative (log-softmax) it sees no gradient.
    all_negative = bool((task.model.predict(task.images[:8]) <= 0).all())
    adapter = AboveZero if all_negative else Adapter
    return generate("CW", task, adapter, c=c, kappa=kappa, steps=steps, lr=lr)
