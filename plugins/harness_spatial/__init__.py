"""A turn about the centre, and then a shift."""

from harness import hookimpl


@hookimpl
def harness_threats() -> dict[str, str]:
    return {"spatial": "harness_spatial.threat:Spatial"}


@hookimpl
def harness_attacks() -> dict[str, str]:
    return {"grid": "harness_spatial.grid:grid"}
