"""Accuracy under common corruptions."""

from harness import hookimpl


@hookimpl
def harness_analyses() -> dict[str, str]:
    return {"corruptions": "harness_corruptions.analysis:Corruptions"}


@hookimpl
def harness_sections() -> dict[str, str]:
    return {"corruptions": "harness_corruptions.sections:corruptions"}
