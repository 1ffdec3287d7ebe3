"""Attacks from the Adversarial Robustness Toolbox."""

from harness import hookimpl


@hookimpl
def harness_attacks() -> dict[str, str]:
    return {f"art.{name}": f"harness_art.attacks:{name}" for name in ("fgsm", "pgd", "cw")}
