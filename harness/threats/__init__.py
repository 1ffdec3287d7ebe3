"""What an attacker may change. The built-in ones are offered through the hook, like anyone's."""

from harness.components.hookspecs import hookimpl


@hookimpl
def harness_threats() -> dict[str, str]:
    names = {"linf": "Linf", "l2": "L2", "l1": "L1", "l0": "L0"}
    balls = {name: f"harness.threats.norms:{kind}" for name, kind in names.items()}
    return balls | {"union": "harness.threats.union:Union"}
