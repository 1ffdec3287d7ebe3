"""Which stages run under which threat."""

from harness import Threat
from harness_attacks.strongest.sparse import UNDER_L0, UNDER_L1
from harness_attacks.strongest.stages import USUAL, Schedule


def schedule_for(threat: Threat) -> Schedule:
    return {"l1": UNDER_L1, "l0": UNDER_L0}.get(threat.name, USUAL)
