"""Trust is earned figure by figure: which ones are strong, and which are doubted."""

from collections import defaultdict

import pandas as pd

from harness.records.schemas import WORST_CASE
from harness.records.wording import measure_name


def with_trust(summary: pd.DataFrame, findings: pd.DataFrame) -> pd.DataFrame:
    """Adds `doubted`, its `doubts` and each row's `measure`, and withdraws unearned `strong`.

    A serious finding about a model doubts all its figures. One about an attack doubts that
    attack's, and the worst case too unless a strong attack overcame it, or nothing is left.
    """
    against: dict[tuple[str, str], list[str]] = defaultdict(list)
    for each in findings[findings["severity"] == "serious"].itertuples():
        against[each.model, each.attack].append(each.code)
    strong, doubts = [], []
    contributions: dict[tuple[str, str, float], list[tuple[bool, list[str]]]] = defaultdict(list)
    for row in summary.itertuples():  # A worst case comes after its attacks.
        parts = contributions[row.model, row.threat, row.eps]
        own = [*against[row.model, row.attack], *against["", row.attack]]
        is_strong = row.strong and not own
        if row.attack == WORST_CASE:
            is_strong = any(earned for earned, _ in parts)
            own += [code for _, codes in parts for code in codes if not is_strong]
        elif row.status == "ok":
            parts.append((is_strong, own))
        codes = [*against[row.model, ""], *against["", ""], *(own if row.robust_accuracy else ())]
        strong.append(bool(is_strong))
        doubts.append(", ".join(dict.fromkeys(codes)) if row.status == "ok" else "")
    return summary.assign(
        strong=pd.Series(strong, summary.index, bool),
        measure=summary["targeted"].map(measure_name).astype(str),
        doubted=pd.Series(list(map(bool, doubts)), summary.index, bool),
        doubts=pd.Series(doubts, summary.index, str),
    )
