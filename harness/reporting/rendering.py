"""Hands stored results to the report plugins."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import ValidationError

from harness.components.configured import Configured, configure
from harness.components.options import Context, problems_in
from harness.components.registry import Component, Registry
from harness.records.errors import describe
from harness.reporting.publishing import add_to_run, staging
from harness.reporting.redaction import to_read, to_show
from harness.reporting.results import Results
from harness.reporting.sections import Section
from harness.reporting.swapping import run_stamp
from harness.suite.privacy.folders import Folders
from harness.suite.privacy.guard import current_secrets

logger = logging.getLogger("harness")


def render(
    results: Results, reports: Iterable[Configured], registry: Registry, folder: Path
) -> None:
    results = to_show(results)
    sections = [each for maker in registry.components("sections") for each in _made(maker, results)]
    sections.sort(key=lambda section: section.order)
    for each in reports:
        each(results, sections, folder)


def _made(maker: Component, results: Results) -> list[Section]:
    """Every run shows every plugin's sections, so a broken one must not stop it."""
    try:
        return list(maker.load()(results))
    except Exception as error:
        text = (
            f"The section '{maker.name}' of the plugin '{maker.plugin}' failed: {describe(error)}"
        )
        logger.warning(text, exc_info=logger.isEnabledFor(logging.DEBUG))
        return [Section(maker.name, [current_secrets().hidden(Folders(None, {}).in_text(text))])]


def report(folder: str | Path, *, plugins: Iterable[object] = ()) -> list[Path]:
    """Writes the reports of a finished run again, from its folder alone, and returns their paths.

    No code that the folder names is run, so reports from a suite's local plugins are left out.
    """
    folder, registry = Path(folder), Registry(plugins)
    while True:  # Again, if another run took the folder meanwhile.
        stamp, results = run_stamp(folder), Results.open(folder)
        with staging(folder) as scratch:
            render(results, list(_recorded_reports(results, registry)), registry, scratch)
            if (paths := add_to_run(scratch, folder, stamp)) is not None:
                return paths


def _recorded_reports(results: Results, registry: Registry) -> Iterator[Configured]:
    installed = {component.name for component in registry.components("reports")}
    for name, entry in to_read(results).record["suite"]["reports"].items():
        try:
            if entry["use"] in installed:
                yield configure("reports", entry, Context(registry))
        except ValidationError as error:  # Such as a path that starts from the suite's folder.
            problems = "; ".join(message for _, message in problems_in(error))
            logger.warning("The report '%s' is left out: %s", name, problems)
