"""The native gradient attacks."""

from harness import hookimpl


@hookimpl
def harness_attacks() -> dict[str, str]:
    return {"fgsm": "harness_attacks.fgsm:fgsm", "pgd": "harness_attacks.pgd:pgd"}
