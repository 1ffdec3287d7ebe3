"""foolbox's minimal attacks, as a local plugin for the benchmarks' suites."""

import foolbox

from harness import attack, hookimpl


def run(method, task):
    model = foolbox.PyTorchModel(task.model, (0, 1), device=task.images.device)
    goal = foolbox.TargetedMisclassification if task.targeted else foolbox.Misclassification
    return method.run(model, task.images, goal(task.goals))


@attack(norms=["l2"], kind="minimal")
def ddn(task, *, steps: int):
    return run(foolbox.attacks.DDNAttack(steps=steps), task)


@attack(norms=["l2"], kind="minimal")
def cw(task, *, rounds: int, steps: int, step_size: float, initial_weight: float):
    method = foolbox.attacks.L2CarliniWagnerAttack
    return run(method(rounds, steps, step_size, initial_const=initial_weight), task)


@hookimpl
def harness_attacks():
    return {"foolbox.ddn": ddn, "foolbox.cw": cw}
