"""Attacks from torchattacks, which is an extra."""

from harness import hookimpl


@hookimpl
def harness_attacks() -> dict[str, str]:
    names = ("fgsm", "pgd", "cw")
    return {f"torchattacks.{name}": f"harness_torchattacks.attacks:{name}" for name in names}
