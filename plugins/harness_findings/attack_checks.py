"""Findings about how attacks behaved: over budgets, at their end, and on rounding."""

from collections.abc import Iterator

from harness import Measured, Results
from harness.reporting import IGNORES_REJECTION, Finding, SearchNotes, Trial, eps_text
from harness_findings.evidence import Case, beats

STILL_IMPROVING_SHARE = 0.05
UNSETTLED_SHARE = 0.01
LOST_SHARE = 0.25
FEWEST_IMAGES = 5


def check_rejections(rising: list[Case]) -> Iterator[Finding]:
    for case in rising:
        for name in case.attacks:
            ignores = any(SearchNotes.of(n).hampered == IGNORES_REJECTION for n in case.notes[name])
            if ignores and case.rejected[name]:
                yield Finding(
                    case.model,
                    name,
                    "ignores-rejection",
                    "serious",
                    f"At {case}, the model rejects {case.rejected[name]} of the images that {name} "
                    f"made, and {name} does not try to avoid that. The "
                    f"{case.scores[name].mean():.1%} that it leaves may be far above the truth. "
                    "Trust only a worst case that includes `strongest`.",
                )


def check_growth(rising: list[Case]) -> Iterator[Finding]:
    """`rising` are the cases of one model and threat."""
    last = rising[-1]
    threat = last.results.record["suite"]["threats"][last.threat]
    any_image = last.eps in last.results.record["threats"][last.threat]["allows_any_image"]
    any_image &= not threat["queries"]  # Few queries may not find even a distant image.
    for name in last.having(one_step=False, kind="budgeted"):
        left = last.scores[name]
        if any_image and not threat["target"] and left.mean() > 0.01:
            yield Finding(
                last.model,
                name,
                "unbounded-failure",
                "serious",
                f"At {last} the budget allows any image, and {name} still leaves "
                f"{left.mean():.1%}. No model is that robust, so it is stuck. Use `strongest`.",
            )
        for case in (each for each in rising[:-1] if name in each.scores):
            earlier = case.scores[name]
            stalled = (
                last.eps >= 2 * case.eps > 0 and earlier.sum() <= left.sum() and _midway(case, name)
            )
            if beats(earlier, left, 0.05) or stalled:
                yield Finding(
                    last.model,
                    name,
                    "success-not-growing",
                    "warning",
                    f"{name} leaves {earlier.mean():.1%} at {case} and {left.mean():.1%} at "
                    f"{last}. A larger budget should break more, so the search is stuck or "
                    "overshoots. Leave its step size unset, or use `strongest`.",
                )
                break


def _midway(case: Case, attack: str) -> bool:
    """Whether the attack broke a fair number of images and left a fair number."""
    left, count = case.scores[attack].mean(), len(case.scores[attack])
    return bool(min(left, case.clean_accuracy - left) >= max(0.1, 2 * FEWEST_IMAGES / count))


def still_gains(measured: Measured, trial: Trial) -> bool:
    broken = measured.get(trial, {}).get("broken", ())
    return bool(sum(broken) >= max(FEWEST_IMAGES, STILL_IMPROVING_SHARE * len(broken)))


def check_convergence(measured: Measured) -> Iterator[Finding]:
    for trial, arrays in measured.items():
        if isinstance(trial, Trial) and trial.eps and still_gains(measured, trial):
            broken, probed = int(arrays["broken"].sum()), len(arrays["broken"])
            yield Finding(
                trial.model,
                trial.attack,
                "not-converged",
                "warning",
                f"At {trial.threat} {eps_text(trial.eps)}, {trial.attack} was still improving when "
                f"it stopped: five more small steps break another {broken} of {probed} images. "
                "Its figure is too high. Give it more steps, or use `strongest`.",
            )


def check_settling(case: Case) -> Iterator[Finding]:
    """From what an adaptive attack says of itself."""
    for name in case.attacks:
        broken = sum(each.unsettled for each in case.diagnoses(name))
        if broken and broken >= UNSETTLED_SHARE * (left := case.scores[name].sum()):
            yield Finding(
                case.model,
                name,
                "not-converged",
                "warning",
                f"At {case}, {name} was still breaking images when its effort ran out: its last "
                f"restarts broke {broken}, and {left:.0f} are left. Its figure is probably too "
                "high. Double its `effort`.",
            )


def check_budgets(results: Results) -> Iterator[Finding]:
    for trial in results.record["trials"]:
        if trial["outside_budget"]:
            yield Finding(
                trial["model"],
                trial["attack"],
                "outside-budget",
                "serious",
                f"Under {trial['threat']}, {trial['failure']}. Such images prove nothing, so the "
                "attack has no figure. Make it project onto the budget and clip to [0, 1].",
            )


def check_memory(results: Results) -> Iterator[Finding]:
    for trial in results.record["trials"]:
        if any(SearchNotes.of(notes).images_at_once for notes in trial["notes"]):
            yield Finding(
                trial["model"],
                trial["attack"],
                "low-memory",
                "note",
                "Memory ran out, so the attack took fewer images at once. Its figure is valid, "
                "but a run with more memory may differ a little. --fresh computes it again.",
            )


def check_rounding(results: Results) -> Iterator[Finding]:
    rows = results.summary[results.summary["attack"].isin(results.record["attacks"])]
    for row in rows.itertuples():
        lost = row.success_rate - row.success_rate_8bit
        enough = lost * row.clean_accuracy * row.samples >= FEWEST_IMAGES
        random = results.record["models"][row.model]["random"]
        if enough and lost >= LOST_SHARE * row.success_rate and not random:
            yield Finding(
                row.model,
                row.attack,
                "lost-in-8-bits",
                "note",
                f"At {row.threat} {eps_text(row.eps)}, success falls from {row.success_rate:.1%} "
                f"to {row.success_rate_8bit:.1%} when images are rounded to 8 bits. If your "
                "attacker must supply image files, read the column success_rate_8bit.",
                row.threat,
            )
