"""The HTML report, the exports, and the sections that every run has."""

from harness import hookimpl


@hookimpl
def harness_reports() -> dict[str, str]:
    return {
        "html": "harness_reports.page:html",
        "latex": "harness_reports.typeset:latex",
        "markdown": "harness_reports.typeset:markdown",
        "junit": "harness_reports.junit:junit",
        "figures": "harness_reports.files:figures",
        "npz": "harness_reports.files:npz",
        "png": "harness_reports.files:png",
    }


@hookimpl
def harness_sections() -> dict[str, str]:
    return {
        "curves": "harness_reports.training_curves:training_curves",
        "seeds": "harness_reports.seed_table:seed_table",
        "charts": "harness_reports.charts:charts",
        "queries": "harness_reports.query_charts:query_charts",
        "attacks": "harness_reports.attack_table:attack_table",
        "certificates": "harness_reports.certificate_table:certificate_table",
        "gallery": "harness_reports.gallery:gallery",
    }


@hookimpl
def harness_defaults() -> dict[str, list[str]]:
    return {"reports": ["html"]}
