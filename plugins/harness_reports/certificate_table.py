"""What each certificate proved and cost, and why one gave nothing."""

from collections.abc import Iterator

import pandas as pd

from harness import Results, Section, Table
from harness.reporting import threat_terms

FORMATS = {"proved": ".1%", "alpha": ".3g", "counterexamples": ",.0f", "seconds": ",.2f"}


def certificate_table(results: Results) -> Iterator[Section]:
    """Each certificate's own figures and cost."""
    rows = results.tables.get("certificates")
    if rows is None:
        return
    text = (
        "A certificate proves that no allowed change breaks an image, so its share is a floor "
        "under the true figure, as an attack’s is a ceiling. Counterexamples are images that it "
        "broke on the way. What is proved at one budget also counts at every smaller one."
    )
    if (rows["certified_alpha"] > 0).any():
        text += (
            " A floor with an alpha above 0 is statistical and belongs to the smoothed classifier: "
            "each image’s proof is wrong with a chance of at most alpha."
        )
    terms = threat_terms(results)
    tables = [
        Table(
            f"Each certificate, {terms[threat].at(eps)}",
            _columns(own),
            FORMATS,
            threat=threat,
            eps=eps,
        )
        for (threat, eps), own in rows.groupby(["threat", "eps"], sort=False)
    ]
    yield Section("Certificates", [text, *tables], order=22, follows_threat=True)


def _columns(rows: pd.DataFrame) -> pd.DataFrame:
    shown = {
        "model": rows["model"],
        "certificate": rows["certificate"],
        "proved": rows["certified_accuracy"],
    }
    if (is_statistical := rows["certified_alpha"] > 0).any():
        shown["alpha"] = rows["certified_alpha"]
        shown["kind"] = is_statistical.map({True: "statistical, smoothed classifier", False: ""})
    shown |= {"counterexamples": rows["broken"].astype(float), "seconds": rows["seconds"]}
    if (has_none := rows["status"] != "ok").any():
        shown["status"] = rows["status"].mask(has_none, rows["status"] + ": " + rows["reason"])
    return pd.DataFrame(shown)
