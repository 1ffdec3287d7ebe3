"""Models side by side: paired tests, figures for each class, and transfer."""

from harness import hookimpl


@hookimpl
def harness_analyses() -> dict[str, str]:
    return {
        "classes": "harness_compare.classes:Classes",
        "comparisons": "harness_compare.comparisons:Comparisons",
        "transfer": "harness_compare.transfer:Transfer",
    }


@hookimpl
def harness_sections() -> dict[str, str]:
    names = ("classes", "comparisons", "transfer")
    return {name: f"harness_compare.sections:{name}" for name in names}


@hookimpl
def harness_defaults() -> dict[str, list[str]]:
    return {"analyses": ["classes", "comparisons"]}
