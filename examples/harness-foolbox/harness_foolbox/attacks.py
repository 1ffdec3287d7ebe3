"""A budgeted and a minimal attack from foolbox."""

from typing import Any

from pydantic import PositiveInt
from torch import Tensor

from harness import Task, attack

REQUIRES = {"foolbox": "foolbox>=3.3.4"}


@attack(requires=REQUIRES)
def pgd(task: Task, *, steps: PositiveInt = 40) -> Tensor:
    """foolbox's LinfPGD or L2PGD."""
    name = {"linf": "LinfPGD", "l2": "L2PGD"}[task.norm.name]
    return _run(name, task, task.eps, steps=steps, abs_stepsize=task.step_size(None, steps))


@attack(kind="minimal", norms=["l2"], requires=REQUIRES)
def ddn(task: Task, *, steps: PositiveInt = 100) -> Tensor:
    """foolbox's DDNAttack."""
    return _run("DDNAttack", task, None, steps=steps)


def _run(name: str, task: Task, eps: float | None, **options: Any) -> Tensor:
    import foolbox

    model = foolbox.PyTorchModel(task.model, bounds=(0, 1), device=task.model.device)
    goal = foolbox.TargetedMisclassification if task.targeted else foolbox.Misclassification
    method = getattr(foolbox.attacks, name)(**options)
    _, within_budget, _ = method(model, task.images, goal(task.goals), epsilons=eps)
    return within_budget
