"""What a model's rejections cost and buy."""

from harness import hookimpl


@hookimpl
def harness_analyses() -> dict[str, str]:
    return {}
