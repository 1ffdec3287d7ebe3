"""Findings: the checks that say whether a figure can be believed. They run on every suite."""

from harness import hookimpl


@hookimpl
def harness_analyses() -> dict[str, str]:
    return {"findings": "harness_findings.analysis:Findings"}


@hookimpl
def harness_defaults() -> dict[str, list[str]]:
    return {"analyses": ["findings"]}
