"""The HTML report, and the sections that every run has."""

from harness import hookimpl


@hookimpl
def harness_reports() -> dict[str, str]:
    return {"html": "harness_reports.page:html"}


@hookimpl
def harness_sections() -> dict[str, str]:
    return {
        "curves": "harness_reports.curves:curves",
        "attacks": "harness_reports.attack_table:attack_table",
        "gallery": "harness_reports.gallery:gallery",
    }


@hookimpl
def harness_defaults() -> dict[str, list[str]]:
    return {"reports": ["html"]}
