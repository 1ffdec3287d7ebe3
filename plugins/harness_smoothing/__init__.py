"""Randomized smoothing: the defense and its certificate."""

from harness import hookimpl


@hookimpl
def harness_defenses() -> dict[str, str]:
    return {"smoothing": "harness_smoothing.defense:smoothing"}


@hookimpl
def harness_certificates() -> dict[str, str]:
    return {"smoothing": "harness_smoothing.certificate:smoothing"}
