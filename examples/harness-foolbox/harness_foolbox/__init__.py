"""Every hook, with components named as text so that listing them imports nothing."""

from harness import hookimpl


@hookimpl
def harness_attacks() -> dict[str, str]:
    return {
        "foolbox.pgd": "harness_foolbox.attacks:pgd",
        "foolbox.ddn": "harness_foolbox.attacks:ddn",
    }


@hookimpl
def harness_datasets() -> dict[str, str]:
    return {"bars": "harness_foolbox.toys:bars"}


@hookimpl
def harness_models() -> dict[str, str]:
    return {"nearest-mean": "harness_foolbox.toys:nearest_mean"}


@hookimpl
def harness_defenses() -> dict[str, str]:
    return {"foolbox.threshold": "harness_foolbox.defenses:threshold"}


@hookimpl
def harness_detectors() -> dict[str, str]:
    return {"greyness": "harness_foolbox.detectors:greyness"}


@hookimpl
def harness_threats() -> dict[str, str]:
    return {"frame": "harness_foolbox.threats:Frame"}


@hookimpl
def harness_certificates() -> dict[str, str]:
    return {"lipschitz": "harness_foolbox.certificates:lipschitz"}


@hookimpl
def harness_measures() -> dict[str, str]:
    return {"manhattan": "harness_foolbox.margins:manhattan"}


@hookimpl
def harness_analyses() -> dict[str, str]:
    return {"margins": "harness_foolbox.margins:Margins"}


@hookimpl
def harness_sections() -> dict[str, str]:
    return {"margins": "harness_foolbox.reporting:margins"}


@hookimpl
def harness_reports() -> dict[str, str]:
    return {"headline-json": "harness_foolbox.reporting:headline_json"}


@hookimpl
def harness_defaults() -> dict[str, list[str]]:
    """Whatever is named here joins every run of whoever installs the plugin: usually nothing."""
    return {}
