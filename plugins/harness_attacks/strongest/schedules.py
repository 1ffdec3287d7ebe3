"""Which stages run under which threat, and on which model."""

from harness import Task
from harness_attacks.patch.stages import under_patch
from harness_attacks.strongest.dense import UNDER_L2, USUAL
from harness_attacks.strongest.eot import ON_RANDOM_MODELS
from harness_attacks.strongest.sparse import UNDER_L0, UNDER_L1
from harness_attacks.strongest.stages import Schedule


def schedule_for(task: Task) -> Schedule:
    if task.threat.name == "patch":
        return under_patch(task)
    if sparse := {"l1": UNDER_L1, "l0": UNDER_L0}.get(task.threat.name):
        return sparse
    if task.model.random:
        return ON_RANDOM_MODELS
    return UNDER_L2 if task.threat.name == "l2" else USUAL
