"""Randomized smoothing: the defense and its certificate."""

from harness import hookimpl


@hookimpl
def harness_certificates() -> dict[str, str]:
    return {}
