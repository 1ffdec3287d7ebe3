"""Findings about a model itself."""

from collections.abc import Iterator

from harness import NO_STRONG_ATTACK, Arrays, Finding, Results
from harness_findings.evidence import LOOKS_INSIDE, adaptations

# On a sound model no image has a zero gradient, and a step along it rarely loses ground.
SUSPICIOUS_SHARE = 0.3


def check_model(results: Results, model: str, probed: Arrays | None) -> Iterator[Finding]:
    facts = results.record["models"][model]
    rows = results.headline[results.headline["model"] == model]
    accuracy, chance = rows["clean_accuracy"].iloc[0], 1 / facts["classes"]
    seen = f"Clean accuracy is {accuracy:.1%}, and chance is {chance:.1%}"
    if one_answer := _gives_one_answer(probed):
        seen = "The model gives the same answer for every probed image, whatever its class"
    if one_answer or accuracy <= chance + 0.1 * (1 - chance):
        yield Finding(
            model,
            "",
            "near-chance",
            "serious",
            f"{seen}, so the robustness "
            "figures say nothing. The likely causes are a wrong or missing `normalize`, another "
            "class order than the data's, or weights that were not loaded.",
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
    unproven = (rows["status"] == "ok") & ~rows["strong"]
    if unproven.any():
        yield Finding(
            model,
            "",
            NO_STRONG_ATTACK,
            "warning",
            f"No strong attack ran under {', '.join(rows.loc[unproven, 'threat'].unique())}, so "
            "the figure is only an upper bound on robustness. Add `strongest` to the attacks.",
        )
    if probed is not None:
        yield from _check_outputs(model, probed)
    yield from _check_gradient(results, model, probed, rows["strong"].all())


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


def _check_gradient(
    results: Results, model: str, probed: Arrays | None, strongly_attacked: bool
) -> Iterator[Finding]:
    def share(name: str) -> float:
        return float(probed[name].mean()) if probed and name in probed else 0.0

    if share("flat") >= SUSPICIOUS_SHARE and not _saw_inside(results, model):
        yield Finding(
            model,
            "",
            "no-gradient",
            "serious",
            f"The outputs do not move at all under noise on {share('flat'):.0%} of the probed "
            "images, and no attack found the scores behind them. Even `strongest` searches blindly "
            "then, and its figure may be far too high. Give the model with its logits as output.",
        )
        return
    if not results.record["models"][model]["differentiable"]:
        seen = "The output has no gradient to the input, so gradient attacks were skipped"
    elif share("zero_gradient") >= SUSPICIOUS_SHARE:
        seen = f"The gradient is zero on {share('zero_gradient'):.0%} of the probed images"
    elif share("nan_gradient") > 0:
        seen = f"The gradient has NaNs on {share('nan_gradient'):.0%} of the probed images"
    else:
        return
    yield Finding(
        model,
        "",
        "no-gradient",
        "warning" if strongly_attacked else "serious",
        f"{seen}. An attack that fails for lack of a gradient proves no robustness. Rely on "
        "`strongest`, which needs none, or make every step of the model differentiable.",
    )


def _saw_inside(results: Results, model: str) -> bool:
    trials = (trial for trial in results.record["trials"] if trial["model"] == model)
    return any(adaptations(trial["notes"]) & LOOKS_INSIDE for trial in trials)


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
