"""A turn about the centre, and then a shift."""

from harness import hookimpl


@hookimpl
def harness_threats() -> dict[str, str]:
    return {}
