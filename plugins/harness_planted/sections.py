"""The planted images' counts, as a section of the report."""

from collections.abc import Iterator

from harness import Results, Section, Table
from harness.reporting import eps_text

INTRODUCTION = (
    "Each model was given new last layers, under which an adversarial image is known to exist for "
    "each of a few images. An attack that finds fewer than needed fails, and is not strong for "
    "that model. A pass shows that the attack can search this model, not that its figure is the "
    "lowest. Where random noise does nearly as well, a pass would show nothing."
)


def planted_sections(results: Results) -> Iterator[Section]:
    """Each attack's verdict, where the `planted` analysis has run."""
    if not len(results.tables.get("planted", ())):
        return
    tables = []
    for (threat, eps), rows in results["planted"].groupby(["threat", "eps"], sort=False):
        unused = [] if rows["reason"].any() else ["reason"]
        shown = rows.drop(columns=["threat", "eps", *unused])
        shown = shown.rename(columns={"found_by_noise": "found by noise"})
        tables.append(Table(f"{threat} {eps_text(eps)}", shown, threat=threat, eps=eps))
    yield Section("Do the attacks find planted images?", [INTRODUCTION, *tables], order=22)
