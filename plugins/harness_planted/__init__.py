"""Tests each attack on adversarial images that are known to exist (Zimmermann et al., 2022)."""

from harness import hookimpl


@hookimpl
def harness_analyses() -> dict[str, str]:
    return {"planted": "harness_planted.analysis:Planted"}


@hookimpl
def harness_sections() -> dict[str, str]:
    return {"planted": "harness_planted.sections:planted_sections"}
