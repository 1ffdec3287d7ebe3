"""An attack that finds the smallest L2 perturbation in about a hundred steps."""

from harness import hookimpl


@hookimpl
def harness_attacks() -> dict[str, str]:
    return {"min-l2": "harness_min_l2.search:min_l2"}
