"""Tests each attack on adversarial images that are known to exist."""

from harness import hookimpl


@hookimpl
def harness_analyses() -> dict[str, str]:
    return {}
