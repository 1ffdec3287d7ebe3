"""Proofs and attacks check each other (rule 15), and what stands is the floor under a figure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc

from harness.judging.judge import SCORING_DRAWS
from harness.records.findings import Finding
from harness.records.wording import eps_text

CONTRADICTED = "contradicted"
# A statistical proof says only that a finite vote is right at least half of the time. Right on
# no more than this many of the judge's draws, the image is broken beyond luck.
HOPELESS_DRAWS = 5
# The chance of that for a robust image, in either the worst case or the certificate's own row.
UNLUCKY_VOTE = 2 * bdtr(HOPELESS_DRAWS, SCORING_DRAWS, 0.5)
# How often a sound statistical certificate may fail a run by chance, at each budget.
FALSE_ALARM = 1e-5
LISTED_IMAGES = 5


@dataclass(frozen=True)
class Floor:
    """The images that are proved. Each proof is wrong with a probability of at most `alpha`."""

    proved: NDArray[np.bool_]
    alpha: float = 0.0


@dataclass(frozen=True)
class Check:
    """One certificate at one budget. It has a floor only if its status is `ok`."""

    certificate: str
    status: str
    reason: str = ""
    floor: Floor | None = None
    broken: int | None = None
    cost: dict[str, float] = field(default_factory=dict)


def checked(
    name: str, claim: Floor, robust: NDArray[np.float64], index: NDArray[np.int64]
) -> Check:
    """`robust` is each image's score in the worst case, and `index` its place in the data."""
    broken = robust <= HOPELESS_DRAWS / SCORING_DRAWS if claim.alpha else robust < 1
    refuted = claim.proved & broken
    if (count := int(refuted.sum())) and not _is_bad_luck(claim, broken):
        listed = ", ".join(map(str, index[refuted][:LISTED_IMAGES])) + ", …" * (
            count > LISTED_IMAGES
        )
        reason = f"{count} of the images that it proved robust are broken (index {listed})"
        return Check(name, CONTRADICTED, reason)
    return Check(name, "ok", floor=Floor(claim.proved & ~refuted, claim.alpha))


def _is_bad_luck(claim: Floor, broken: NDArray[np.bool_]) -> bool:
    """A proved image is broken if its vote was unlucky, or if `alpha` let a broken one through."""
    if not claim.alpha:
        return False
    refuted = int((claim.proved & broken).sum())
    # The upper tail of the sum of those two binomial counts.
    fewer = np.arange(-1, refuted)
    votes = bdtrc(fewer, int(claim.proved.sum()), UNLUCKY_VOTE)
    proofs = bdtrc(fewer[:0:-1], int(broken.sum()), claim.alpha)
    return bool(-np.diff(votes) @ proofs + votes[-1] > FALSE_ALARM)


def floor_under(checks: Sequence[Check]) -> Floor | None:
    """What any of them proved. A certificate that is contradicted once proves nothing."""
    unsound = {each.certificate for each in checks if each.status == CONTRADICTED}
    sound = [each for each in checks if each.floor and each.certificate not in unsound]
    if not sound:
        return None
    floors = [each.floor for each in sound if each.floor]
    # At several budgets one certificate has several chances to be wrong about an image.
    alpha = min(sum(each.alpha for each in floors), 1)
    return Floor(np.any([each.proved for each in floors], 0), alpha)


def shared_floor(floors: Sequence[Floor | None]) -> Floor | None:
    """What is proved under every one of several threats."""
    known = [each for each in floors if each]
    if len(known) < len(floors):
        return None
    # An image that is not robust fails under some threat, whose proof would have to be wrong.
    alpha = max(each.alpha for each in known)
    return Floor(np.all([each.proved for each in known], 0), alpha)


def contradictions(certificates: pd.DataFrame) -> list[str]:
    return [
        f"{row.model}, {row.threat} {eps_text(row.eps)}, {row.certificate}: {row.reason}"
        for row in certificates[certificates["status"] == CONTRADICTED].itertuples()
    ]


def proof_findings(certificates: pd.DataFrame) -> Iterator[Finding]:
    for (model, name), rows in certificates.groupby(["model", "certificate"], sort=False):
        for row in rows[rows["status"] == CONTRADICTED][:1].itertuples():
            message = (
                f"At {row.threat} {eps_text(row.eps)}, {name} is contradicted: {row.reason}. "
                "Either the proof is false or the model changes from call to call, so the "
                "certificate gives no figure. Report this to the certificate's authors."
            )
            yield Finding(model, "", "proved-and-broken", "serious", message)
        if len(skipped := rows[rows["status"] == "skipped"]):
            places, why = _places(skipped, rows), dict.fromkeys(skipped["reason"])
            message = f"{name} proves nothing under {', '.join(places)}: {'; '.join(why)}."
            yield Finding(model, name, "not-certified", "note", message)


def _places(some: pd.DataFrame, rows: pd.DataFrame) -> Iterator[str]:
    """A threat's name stands for all its budgets."""
    for threat, budgets in some.groupby("threat", sort=False)["eps"]:
        is_whole = len(budgets) == (rows["threat"] == threat).sum()
        yield from [f"{threat}"] if is_whole else (f"{threat} {eps_text(eps)}" for eps in budgets)
