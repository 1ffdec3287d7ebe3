"""The reference AutoAttack, from the pyautoattack package, which is an extra."""

from harness import hookimpl


@hookimpl
def harness_attacks() -> dict[str, str]:
    return {"autoattack": "harness_autoattack.ensemble:autoattack"}
