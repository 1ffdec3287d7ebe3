"""What an attacker may change. The norm balls are offered through the hook, like anyone's."""

from harness.components.hookspecs import hookimpl


@hookimpl
def harness_threats() -> dict[str, str]:
    names = {"linf": "Linf", "l2": "L2", "l1": "L1", "l0": "L0"}
    return {name: f"harness.threats.norms:{kind}" for name, kind in names.items()}
