"""A certificate for the toy model."""

from torch import nn

from harness import Proof, Setting, Skip, Task, certificate

ROUNDING = 1e-4


def _only_linear(setting: Setting) -> None:
    parts = [type(each) for each in setting.model.module.modules() if not list(each.children())]
    has_defenses = setting.model.undefended is not None
    if has_defenses or parts != [nn.Flatten, nn.Linear]:
        raise Skip("the model is not one linear layer")


@certificate(norms=["l2"], goals=["untargeted"], check=_only_linear)
def lipschitz(task: Task) -> Proof:
    """No class gains more on the label than the budget times the gap between their weights."""
    weights = task.model.network[1].weight
    gains = task.eps * (weights - weights[task.labels, None]).norm(dim=2)
    return Proof(task.criterion.margin(task.model.predict(task.images) + gains) < -ROUNDING)
