"""ART's FGSM, PGD and C&W. Options keep ART's names and, but for step and batch, its defaults."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from harness import Number, Task, attack
from harness_art.bridge import ART_NORMS, REQUIRES, generate


@attack(one_step=True, requires=REQUIRES)
def fgsm(
    task: Task, *, num_random_init: NonNegativeInt = 0, batch_size: PositiveInt = 128
) -> Tensor:
    """ART's FastGradientMethod."""
    return generate(
        "FastGradientMethod",
        task,
        norm=ART_NORMS[task.norm.name],
        eps=task.eps,
        num_random_init=num_random_init,
        batch_size=batch_size,
    )


@attack(requires=REQUIRES)
def pgd(
    task: Task,
    *,
    max_iter: PositiveInt = 100,
    eps_step: Annotated[Number, Field(gt=0)] | None = None,
    num_random_init: NonNegativeInt = 0,
    decay: NonNegativeFloat | None = None,
    batch_size: PositiveInt = 128,
) -> Tensor:
    """ART's ProjectedGradientDescent, with a step that scales with eps."""
    return generate(
        "ProjectedGradientDescent",
        task,
        norm=ART_NORMS[task.norm.name],
        eps=task.eps,
        eps_step=task.step_size(eps_step, max_iter),
        max_iter=max_iter,
        num_random_init=num_random_init,
        decay=decay,
        batch_size=batch_size,
        verbose=False,
    )


@attack(kind="minimal", norms=["l2"], requires=REQUIRES)
def cw(
    task: Task,
    *,
    confidence: NonNegativeFloat = 0.0,
    learning_rate: PositiveFloat = 0.01,
    binary_search_steps: PositiveInt = 10,
    max_iter: PositiveInt = 10,
    initial_const: PositiveFloat = 0.01,
    max_halving: PositiveInt = 5,
    max_doubling: PositiveInt = 5,
    batch_size: PositiveInt = 128,
) -> Tensor:
    """ART's CarliniL2Method."""
    return generate(
        "CarliniL2Method",
        task,
        confidence=confidence,
        learning_rate=learning_rate,
        binary_search_steps=binary_search_steps,
        max_iter=max_iter,
        initial_const=initial_const,
        max_halving=max_halving,
        max_doubling=max_doubling,
        batch_size=batch_size,
        verbose=False,
    )
