"""What a model's rejections cost and buy, and the published attack on detectors."""

from harness import hookimpl


@hookimpl
def harness_attacks() -> dict[str, str]:
    return {"orthogonal-pgd": "harness_rejection.orthogonal:orthogonal_pgd"}


@hookimpl
def harness_analyses() -> dict[str, str]:
    return {"rejection": "harness_rejection.curves:Rejection"}


@hookimpl
def harness_sections() -> dict[str, str]:
    return {"rejection": "harness_rejection.sections:rejection"}


@hookimpl
def harness_defaults() -> dict[str, list[str]]:
    return {"analyses": ["rejection"]}
