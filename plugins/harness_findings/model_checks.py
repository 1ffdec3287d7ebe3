"""Findings about a model itself."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from harness import Results
from harness.reporting import (
    IGNORES_REJECTION,
    NO_STRONG_ATTACK,
    WORST_CASE,
    Arrays,
    Finding,
    Lineage,
    SearchNotes,
)
from harness_attacks.api import Diagnosis
from harness_findings.evidence import white_box_threats

# On a sound model no image has a zero gradient, and a step along it rarely loses ground.
SUSPICIOUS_SHARE = 0.3


def check_model(results: Results, model: str, probed: Arrays | None) -> Iterator[Finding]:
    facts = results.record["models"][model]
    searched = [name for name, each in results.record["threats"].items() if not each["of"]]
    rows = results.headline
    rows = rows[(rows["model"] == model) & rows["threat"].isin(searched)]
    accuracy, chance = rows["clean_accuracy"].iloc[0], 1 / facts["classes"]
    seen = f"Clean accuracy is {accuracy:.1%}, and chance is {chance:.1%}"
    if rejected := rows["clean_rejected"].iloc[0]:
        seen += f". The model rejects {rejected:.1%} of the clean images"
    if one_answer := _gives_one_answer(probed):
        seen = "The model gives the same answer for every probed image, whatever its class"
    floor = chance + 0.1 * (1 - chance)
    if one_answer or accuracy <= floor:
        yield Finding(
            model,
            "",
            "near-chance",
            "serious",
            f"{seen}, so the robustness figures say nothing. "
            + _why_at_chance(results, model, floor),
        )
    if facts["nan_outputs"]:
        yield Finding(
            model,
            "",
            "nan-output",
            "serious",
            f"The output was NaN on {facts['nan_outputs']} clean or attacked images, which count "
            "as misclassified. Look for a division by zero, or a logarithm or root of a negative.",
        )
    if facts["random"]:
        yield Finding(
            model,
            "",
            "random-model",
            "warning",
            "The model answers differently for the same image. Each score is therefore a share of "
            "32 draws, and attacks that do not average their gradients overstate robustness. Use "
            "`strongest` or `pgd`; if the noise is not meant, look for dropout that ignores eval.",
        )
    if facts["one_at_a_time"]:
        cause = "draws its randomness once for a whole batch"
        if facts["batch_dependent"]:
            cause = "answers differently for an image when the rest of the batch changes"
        yield Finding(
            model,
            "",
            "batch-dependent",
            "warning",
            f"The model {cause}. It was therefore judged one image at a time, which is slower. "
            "If that is not meant, look for statistics or draws that span the batch.",
        )
    exact = (rows["certified_alpha"] == 0) & (rows["certified_accuracy"] >= rows["robust_accuracy"])
    unproven = (rows["status"] == "ok") & ~rows["strong"] & ~exact
    if unproven.any():
        yield _no_strong_attack(results, model, rows.loc[unproven, "threat"].unique())
    if results.record["attacks"] and len(idle := rows.loc[rows["status"] == "skipped", "threat"]):
        yield Finding(
            model,
            "",
            "not-attacked",
            "warning",
            f"None of the attacks applies under {', '.join(idle.unique())}, so there is no figure. "
            "summary.csv has each one's reason. Add an attack that does.",
        )
    if not (white_box := white_box_threats(results)):
        return
    # Without a gradient, outputs that never move are decisions and not probabilities.
    if probed is not None and (facts["differentiable"] or not np.all(probed.get("flat", False))):
        yield from _check_outputs(model, probed)
    for finding in _check_gradient(results, model, probed):
        yield finding._replace(threat=white_box[0])


def _why_at_chance(results: Results, model: str, floor: float) -> str:
    """Seeds and checkpoints share their set-up, so one that works clears it."""
    lineage, rows = Lineage(results), results.headline
    others = set(lineage.members[lineage.family(model)]) - {model}
    best = rows.loc[rows["model"].isin(others), "clean_accuracy"].max()
    if best > (1 + floor) / 2:
        return (
            f"With the same set-up {lineage.family(model)} reaches {best:.1%}, so these weights "
            "are likely untrained, or their training diverged."
        )
    return (
        "The likely causes are a wrong or missing `normalize`, another class order than the "
        "data's, or weights that were not loaded."
    )


def _no_strong_attack(results: Results, model: str, threats: Collection[str]) -> Finding:
    trials = [
        trial
        for trial in results.record["trials"]
        if trial["model"] == model and trial["threat"] in threats
    ]
    hampered = [
        ", and ".join(
            filter(None, [f"{trial['attack']} ran, but {why}", Diagnosis.of(notes).why_not_rebuilt])
        )
        for trial in trials
        for notes in trial["notes"]
        if (why := SearchNotes.of(notes).hampered) and why != IGNORES_REJECTION
    ]
    remedy = "Add `strongest` to the attacks."
    if hampered:
        remedy = f"{hampered[0]}. Give the model as a torch module with a gradient."
        if not set(threats) & set(white_box_threats(results)):
            remedy = f"{hampered[0]}."
        elif "detector" in hampered[0]:
            remedy = f"{hampered[0]}. Write the detector in torch."
        elif results.record["models"][model]["differentiable"]:
            remedy = f"{hampered[0]}. Look for a step in the model that hides its gradient."
    return Finding(
        model,
        "",
        NO_STRONG_ATTACK,
        "warning",
        f"No strong attack searched it under {', '.join(threats)}, so the figure may be far too "
        f"high, and wins no comparison. {remedy}",
    )


def _gives_one_answer(probed: Arrays | None) -> bool:
    """Such a model looks robust, and accurate too where one class is most of the data."""
    if probed is None:
        return False
    return len(set(probed["decision"])) == 1 and sum(probed["decision"] != probed["label"]) >= 5


def _check_outputs(model: str, probed: Arrays) -> Iterator[Finding]:
    for kind in ("probabilities", "log_probabilities"):
        if probed[kind].all():
            yield Finding(
                model,
                "",
                "probability-output",
                "warning" if kind == "probabilities" else "note",
                f"The outputs are {kind.replace('_', '-')}. Many attacks take them for logits "
                "and can fail for that reason alone. Return the logits, or rely on `strongest`.",
            )
            return


def _check_gradient(results: Results, model: str, probed: Arrays | None) -> Iterator[Finding]:
    """Serious for each attack behind a figure that nothing shielded from the fault."""

    def share(name: str) -> float:
        return float(probed[name].mean()) if probed and name in probed else 0.0

    rows = results.summary[
        (results.summary["model"] == model) & (results.summary["status"] == "ok")
    ]
    rows = rows[(rows["attack"] != WORST_CASE) & rows["threat"].isin(white_box_threats(results))]
    settled = _settled_by_decisions(results, model, rows)
    unsettled = rows[~settled.groupby([rows["threat"], rows["eps"]]).transform("any")]
    if share("flat") >= SUSPICIOUS_SHARE and (blind := _blind_attacks(results, model, unsettled)):
        threats = ", ".join(unsettled["threat"].unique())
        message = (
            f"The outputs do not move at all under noise on {share('flat'):.0%} of the probed "
            f"images. Under {threats} the attack found no scores behind them, and no full search "
            "by decisions made up for that, so its figure may be far too high. Give the model with "
            "its logits as output, or read in run.json's notes why that search fell short."
        )
        yield from (Finding(model, name, "no-gradient", "serious", message) for name in blind)
        return
    shields = rows["strong"]
    if not results.record["models"][model]["differentiable"]:
        seen = "The output has no gradient to the input, so gradient attacks cannot run"
        # With scores to go by, a full search without gradients is no evidence against a figure.
        shields = rows["attack"].map(lambda name: results.record["attacks"][name]["strong"])
    elif share("zero_gradient") >= SUSPICIOUS_SHARE:
        seen = f"The gradient is zero on {share('zero_gradient'):.0%} of the probed images"
    elif share("nan_gradient") > 0:
        seen = f"The gradient has NaNs on {share('nan_gradient'):.0%} of the probed images"
    else:
        return
    message = (
        f"{seen}. An attack that fails for lack of a gradient proves no robustness. Rely on "
        "`strongest`, or make every step of the model differentiable."
    )
    shields = shields.astype(bool) | settled
    shielded = shields.groupby([rows["threat"], rows["eps"]]).transform("any")
    exposed = rows.loc[~shielded, "attack"].unique()
    yield from (Finding(model, name, "no-gradient", "serious", message) for name in exposed)
    if not len(exposed):
        yield Finding(model, "", "no-gradient", "warning", message)


def _settled_by_decisions(results: Results, model: str, rows: pd.DataFrame) -> "pd.Series[bool]":
    """The rows whose attack made a full search by decisions wherever it left an image."""
    settled = set()
    for trial in results.record["trials"]:
        codes = {code for notes in trial["notes"] for code in Diagnosis.of(notes).codes}
        if trial["model"] == model and "decisions" in codes and "rough-decisions" not in codes:
            settled.add((trial["threat"], trial["attack"], trial["eps"]))
    keys = zip(rows["threat"], rows["attack"], rows["eps"], strict=True)
    return pd.Series([key in settled for key in keys], rows.index, bool)


def _blind_attacks(results: Results, model: str, rows: pd.DataFrame) -> list[str]:
    """The attacks under each threat where none saw inside the model."""
    trials = (trial for trial in results.record["trials"] if trial["model"] == model)
    seen_inside = {
        each["threat"]
        for each in trials
        if any(Diagnosis.of(notes).looked_inside for notes in each["notes"])
    }
    return list(rows.loc[~rows["threat"].isin(seen_inside), "attack"].unique())


def defeats_every_loss(results: Results, model: str, probed: Arrays | None) -> bool:
    if (
        probed is None
        or "useless_margin" not in probed
        or results.record["models"][model]["random"]
    ):
        return False
    return bool(probed["useless_margin"].mean() >= SUSPICIOUS_SHARE)


def gradient_fault(results: Results, model: str, probed: Arrays | None) -> str | None:
    """What is wrong with the model's gradient as a guide, if a probe saw something."""
    if probed is None or "zero_gradient" not in probed:
        return None
    zero, misleading = probed["zero_gradient"].mean(), probed["misleading_gradient"].mean()
    if zero >= SUSPICIOUS_SHARE:
        return f"the gradient is zero on {zero:.0%} of the probed images"
    if misleading >= SUSPICIOUS_SHARE and not results.record["models"][model]["random"]:
        return (
            f"a small step along the gradient loses ground on {misleading:.0%} of the probed images"
        )
    return None
