"""A section and a report. Both read stored results only, so this file imports no torch."""

from collections.abc import Iterator
from pathlib import Path

from harness import Results, Section, Table


def margins(results: Results) -> Iterator[Section]:
    """The table of the analysis `margins`, if it ran."""
    if "margins" in results.tables:
        yield Section("Clean margins", [Table("Lead of the true class", results.tables["margins"])])


def headline_json(results: Results, sections: list[Section], folder: Path) -> None:
    """headline.json, with the worst-case rows."""
    results.headline.to_json(folder / "headline.json", orient="records", indent=1)
