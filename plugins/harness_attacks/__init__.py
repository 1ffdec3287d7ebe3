"""The native attacks that suit any model. Other plugins may build on `harness_attacks.api`."""

from harness import hookimpl


@hookimpl
def harness_attacks() -> dict[str, str]:
    return {
        "cw": "harness_attacks.cw:cw",
        "decision": "harness_attacks.decision.attack:decision",
        "fgsm": "harness_attacks.fgsm:fgsm",
        "lots": "harness_attacks.lots:lots",
        "min-l2": "harness_attacks.min_l2.attack:min_l2",
        "pgd": "harness_attacks.pgd:pgd",
        "square": "harness_attacks.square:square",
        "strongest": "harness_attacks.strongest.attack:strongest",
    }


@hookimpl
def harness_defaults() -> dict[str, list[str]]:
    return {"attacks": ["strongest"]}
