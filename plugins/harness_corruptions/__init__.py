"""Accuracy under common corruptions."""

from harness import hookimpl


@hookimpl
def harness_analyses() -> dict[str, str]:
    return {}
