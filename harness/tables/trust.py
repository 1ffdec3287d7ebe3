"""Trust is earned figure by figure: which ones are strong, and which are doubted."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd

from harness.records.schemas import WORST_CASE
from harness.records.wording import measure_name

# Whether a figure is strong, and the codes against it.
Trust = tuple[bool, list[str]]


def is_exact(row: Any) -> bool:
    """Whether a proof meets a row's figure. A statistical one is about another classifier."""
    return bool(row.certified_alpha == 0 and row.certified_accuracy >= row.robust_accuracy)


def with_trust(
    summary: pd.DataFrame, findings: pd.DataFrame, threats: Mapping[str, Any]
) -> pd.DataFrame:
    """Adds `doubted`, its `doubts` and each row's `measure`, and withdraws unearned `strong`.

    A serious finding about a model doubts all its figures. One about an attack doubts that
    attack's, and the worst case too unless a strong attack overcame it, or none could do
    better. One that names a threat reaches only that threat's family. `threats` is as in run.json.
    """
    against: dict[tuple[str, str, str], list[str]] = defaultdict(list)
    for each in findings[findings["severity"] == "serious"].itertuples():
        family = threats[each.threat]["family"] if each.threat in threats else ""
        against[each.model, each.attack, family].append(each.code)

    def codes_against(row: Any, attack: str) -> list[str]:
        models, families = (row.model, ""), (threats[row.threat]["family"], "")
        return [code for m in models for f in families for code in against[m, attack, f]]

    strong, doubts = [], []
    attacks: dict[tuple[str, str, float], list[Trust]] = defaultdict(list)
    worst_cases: dict[tuple[str, str, float], Trust] = {}
    for row in summary.itertuples():  # A worst case comes after its attacks, and a union last.
        place, own = (row.model, row.threat, row.eps), codes_against(row, row.attack)
        is_strong = row.strong and not own
        if members := threats[row.threat]["of"]:
            parts = [worst_cases[row.model, name, eps] for name, eps in members.items()]
            is_strong = all(earned for earned, _ in parts)
            own += [code for _, codes in parts for code in codes]
        elif row.attack == WORST_CASE:
            is_strong = any(earned for earned, _ in attacks[place])
            own += [code for _, codes in attacks[place] for code in codes if not is_strong]
        elif row.status == "ok":
            attacks[place].append((is_strong, own))
        could_be_lower = row.robust_accuracy and not is_exact(row)
        codes = [*codes_against(row, ""), *(own if could_be_lower else ())]
        worst_cases[place] = is_strong, codes
        strong.append(bool(is_strong))
        doubts.append(", ".join(dict.fromkeys(codes)) if row.status == "ok" else "")
    return summary.assign(
        strong=pd.Series(strong, summary.index, bool),
        measure=summary["targeted"].map(measure_name).astype(str),
        doubted=pd.Series(list(map(bool, doubts)), summary.index, bool),
        doubts=pd.Series(doubts, summary.index, str),
    )
