"""A finding: something that bears on whether a figure can be believed."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import pandas as pd

NO_STRONG_ATTACK = "no-strong-attack"


class Finding(NamedTuple):
    """`message` says what was seen, why it matters and what to change.

    With a `threat`, it bears only on that threat and on those that are searched in the same way.
    """

    model: str
    attack: str
    code: str
    severity: Literal["serious", "warning", "note"]
    message: str
    threat: str = ""


def findings_table(findings: Iterable[Finding]) -> pd.DataFrame:
    """What an analysis returns under the name `findings`, to add rows to findings.csv."""
    return pd.DataFrame([Finding(*each) for each in findings], columns=Finding._fields, dtype=str)
