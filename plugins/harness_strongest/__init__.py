"""The attacks to trust a number to: `strongest`, and the gradient-free `square`."""

from harness import hookimpl


@hookimpl
def harness_attacks() -> dict[str, str]:
    return {
        "strongest": "harness_strongest.strongest:strongest",
        "square": "harness_strongest.square:square",
    }


@hookimpl
def harness_defaults() -> dict[str, list[str]]:
    return {"attacks": ["strongest"]}
