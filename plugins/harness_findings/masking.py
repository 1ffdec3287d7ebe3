"""Tells a model that hides its gradient from an attack that is merely weak."""

import math
from collections.abc import Iterator

from harness import Measured
from harness.reporting import WORST_CASE, Finding, SearchNotes, Trial
from harness_findings.attack_checks import still_gains
from harness_findings.evidence import Case, Scores, beats

# Random search beats PGD by up to 8 points on honestly robust MNIST models.
MASKING_GAP = 0.1
ONE_STEP_GAP = 0.05
WEAK_GAP = 0.2
MANY_STEPS = 5
# A few pixels are so few choices that random search beats PGD by far more, on any model.
SPARSE_THREATS = ("l1", "l0", "patch")


def check_strength(
    case: Case, gradient_fault: str | None, unexplained: str | None, measured: Measured
) -> Iterator[Finding]:
    plain = case.having(gradient=True, strong=False)
    short = [name for name in plain if case.noted(name, "reach") < 1 - 1e-9]
    for name in short:
        seen = f"its steps span only {case.noted(name, 'reach'):.0%} of the budget at {case}"
        yield _weak(case, name, seen, "Raise its steps or its step size, or leave the size unset.")
    # Where more steps along the gradient still gain, the gradient is not what stopped the attack.
    trials = {name: Trial(case.model, case.threat, name, case.eps) for name in plain}
    sound = [name for name in plain if not (name in short or still_gains(measured, trials[name]))]
    masked, sign = sound, _sign_of_masking(case, sound, gradient_fault)
    if unexplained and case.eps:
        # A gradient that misses part of the model misleads however long it is followed.
        masked, sign = [name for name in plain if case.scores[name].any()], sign or unexplained
    if sign and masked:
        for name in masked:
            yield Finding(
                case.model,
                name,
                "gradient-masking",
                "serious",
                f"At {case}, {sign}. The model hides its gradient, so the "
                f"{case.scores[name].mean():.1%} that {name} leaves may be far above the truth. "
                "Trust only a worst case that includes `strongest`.",
            )
        return
    worst = case.scores.get(WORST_CASE)
    for name in case.having(one_step=False, strong=False):
        if name not in short and worst is not None and beats(worst, case.scores[name], WEAK_GAP):
            left, truth = case.scores[name].mean(), worst.mean()
            seen = f"it leaves {left:.1%} at {case}, where the worst case is {truth:.1%}"
            yield _weak(case, name, seen, "Give it more effort, or quote the worst case.")


def check_strong_attacks(
    case: Case, gradient_is_useless: bool, unexplained: str | None
) -> Iterator[Finding]:
    """An attack that is strong as a rule can still be defeated by this model."""
    for name in case.having(strong=True):
        left = case.scores[name].mean()
        is_hampered = any(SearchNotes.of(notes).hampered for notes in case.notes[name])
        sign = next((each.hampered for each in case.diagnoses(name) if each.was_misled), None)
        sign = sign or _beaten_by_transfer(case, case.scores[name])
        if unexplained and _kept_to_own_gradient(case, name):
            sign = unexplained
        if gradient_is_useless and (is_hampered or name in case.having(gradient=True)):
            sign = "the gradient is zero or points the wrong way, whatever the loss"
        if sign and left and case.eps:
            yield Finding(
                case.model,
                name,
                "gradient-masking",
                "serious",
                f"At {case}, {sign}. {name} did not get around that, so the {left:.1%} that it "
                "leaves may be far above the truth. Attack the scores from before any vote, "
                "rounding or detached step, or write an attack for this defense.",
            )


def _kept_to_own_gradient(case: Case, attack: str) -> bool:
    diagnoses = case.diagnoses(attack)
    followed = any(each.used_own_gradient for each in diagnoses) or attack in case.having(
        gradient=True
    )
    return followed and not any(each.looked_inside for each in diagnoses)


def _beaten_by_transfer(case: Case, scores: Scores) -> str | None:
    for source, remaining in case.transferred.items():
        if scores.mean() - remaining >= max(MASKING_GAP, 9 / len(scores)):
            return (
                f"images made for {source} leave {remaining:.1%}, and its own {scores.mean():.1%}"
            )
    return None


def _weak(case: Case, attack: str, seen: str, remedy: str) -> Finding:
    message = f"{attack} is weak here: {seen}. That is no merit or fault of the model. {remedy}"
    return Finding(case.model, attack, "weak-attack", "warning", message)


def _sign_of_masking(case: Case, sound: list[str], gradient_fault: str | None) -> str | None:
    if not sound or case.eps == 0:
        return None
    following = case.together(sound)
    if gradient_fault and following.any():
        return gradient_fault
    # An attack's defeat tells against the model only if it is known to have searched in earnest.
    # From a random start it takes two budgets to cross to the far side.
    iterative = [
        name
        for name in case.having(one_step=False, kind="budgeted")
        if name in sound
        and MANY_STEPS <= case.noted(name, "steps") < math.inf
        and case.noted(name, "reach") >= 2
        and case.took_gradients(name)
    ]
    if not iterative:
        return None
    many_steps, left = case.together(iterative), following.mean()
    for name in case.having(one_step=True):
        if beats(case.scores[name], many_steps, ONE_STEP_GAP):
            one, many = case.scores[name].mean(), many_steps.mean()
            return f"one step ({name}) leaves {one:.1%} and many steps leave {many:.1%}"
    for name in case.having(gradient=False):
        if beats(case.scores[name], following, MASKING_GAP) and _went_around_gradient(case, name):
            return (
                f"{name} leaves {case.scores[name].mean():.1%} without the model's own gradient, "
                f"and the gradient attacks leave {left:.1%}"
            )
    return None if _is_sparse(case) else _beaten_by_transfer(case, following)


def _is_sparse(case: Case) -> bool:
    threat = case.results.record["suite"]["threats"][case.threat]
    return threat.get("norm", threat.get("use")) in SPARSE_THREATS


def _went_around_gradient(case: Case, attack: str) -> bool:
    """An ensemble may win by plain effort, which is no sign of masking; its notes tell which."""
    if not case.results.record["attacks"][attack]["strong"]:
        return not _is_sparse(case)
    diagnoses = case.diagnoses(attack)
    without_gradients = sum(each.broken_without_gradients for each in diagnoses)
    adapted = any(each.made_a_detour for each in diagnoses)
    return adapted or without_gradients >= MASKING_GAP * len(case.scores[attack])
