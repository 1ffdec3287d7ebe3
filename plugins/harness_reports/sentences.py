"""A verdict in words: who wins, by how much, and how surely."""

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from harness.reporting import NO_STRONG_ATTACK, points, some
from harness_reports import curve_sentences
from harness_reports.verdict import LEVEL, Outcome, Verdict

HEADLINES = {
    Outcome.NOT_ATTACKED: "No attack was run",
    Outcome.NO_FIGURE: "No model has a figure",
    Outcome.ONLY_PROVED: "{best}: {figure}",
    Outcome.DOUBTED: "{the} figure of {best} is doubted",
    Outcome.ALONE: "{best}: {figure}",
    Outcome.ALL_BROKEN: "No model{with_figure} withstands this budget",
    Outcome.ONE_CURVE: "{course}",
    Outcome.TIED: "{best} and {second} are level",
    Outcome.RIVAL_DOUBTED: "{best} is ahead of {second}, whose figure is doubted",
    Outcome.UNCONFIRMED: "{best} is {lead} ahead of {second}, but that may be chance",
    Outcome.TOO_CLOSE: "{best} and {second} are too close to call",
    Outcome.APPEARS_TO_LEAD: "{best} appears to lead by {lead}{among}",
    Outcome.RESISTS_BEST: "{best} resists its targets best, by {lead}{among}",
    Outcome.LEADS: "{best} leads by {lead}{among}",
    Outcome.WINS: "{best} wins by {lead}",
}


class Check(NamedTuple):
    state: Literal["good", "doubt", "bad"]
    title: str
    text: str


def headline(verdict: Verdict) -> str:
    (best, score), others = verdict.leader, verdict.rivals[1:]
    curve = verdict.curves.get(best.curve)
    bound = "" if score.strong or score.exact or not score.value else "at most "
    return HEADLINES[verdict.outcome].format(
        best=best.model,
        figure=score.bounds if score.proved else f"{bound}{score.text} {verdict.board.measure}",
        the="No winner: the" if others else "The",
        second=others and others[0].row.model,
        lead=others and _points(verdict.lead),
        course=curve and curve_sentences.headline(curve),
        with_figure="" if verdict.is_complete else " with a figure",
        among="" if verdict.is_complete else " among the models with a figure",
    )


def bounds(verdict: Verdict) -> str:
    """Both ends of the best figure, unless the headline has them."""
    best, score = verdict.leader
    is_said = verdict.outcome in (Outcome.ALONE, Outcome.ONLY_PROVED)
    return f"{best.model}: {score.bounds}" if score.proved and not is_said else ""


def detail(verdict: Verdict) -> str:
    board, rivals, (best, score) = verdict.board, verdict.rivals, verdict.leader
    if verdict.outcome is Outcome.NO_FIGURE and board.terms.members:
        return "A union needs a figure under each of its threats."
    if verdict.outcome in (Outcome.NOT_ATTACKED, Outcome.NO_FIGURE):
        return _known_without_figure(verdict)
    size, _, last = board.terms.size(verdict.eps).rpartition(" ")
    where = f"at {size}\u00a0{last}{board.terms.aside}"
    kept = "off the attacker’s target" if board.targeted else "correct"
    if verdict.outcome is Outcome.ONLY_PROVED:
        subject = f"The smoothed classifier of {best.model}" if score.statistical else best.model
        return (
            f"{subject} keeps at least {score.floor_text} of the images {kept} {where}. "
            "There is no attacked figure, so the true one may be much higher."
        )
    if score.value == 0:
        names = [row.model for row, _ in verdict.judged]
        whose = "" if verdict.is_complete else f" for {some(names)}"
        return f"No image is left{whose} {where}: each was broken, or was wrong without an attack."
    is_trusted = score.strong and not score.doubts
    shares = ["at most " * (is_trusted and s.floor < s.value) + s.text for _, s in rivals]
    subject = f"{best.model} keeps" if is_trusted else f"These attacks leave {best.model}"
    text = f"{subject} {shares[0]} of the images {kept} {where}"
    if verdict.outcome is Outcome.DOUBTED:
        return f"{text}, but the findings speak against that figure: {score.doubts}."
    if len(rivals) == 1:
        subject = "" if score.strong else "it "
        text += f", and {subject}gets {best.clean} right without an attack."
    else:
        text += f", and {rivals[1].row.model} {shares[1]}"
        text += f"{', which is doubted' * bool(rivals[1].score.doubts)}. {_price(verdict)}"
    if verdict.outcome is Outcome.ONE_CURVE:
        return " ".join([text, *curve_sentences.beside_the_best(verdict.curves[best.curve])])
    return text


def _known_without_figure(verdict: Verdict) -> str:
    if any(score.interval for _, score in verdict.places):
        return "The attacks that finished give only an upper bound."
    if all(math.isnan(row.clean_accuracy) for row, _ in verdict.places):
        return "Not even clean accuracy is known."
    return "Only clean accuracy is known."


def _price(verdict: Verdict) -> str:
    """A model on which an attack failed still has its clean accuracy."""
    best = verdict.leader.row
    known = [row for row, _ in verdict.places if not math.isnan(row.clean_accuracy)]
    cleanest = max(known, key=lambda row: row.clean_accuracy)
    text = f"The clean accuracy of {best.model} is {best.clean}"
    if price := round(cleanest.clean_accuracy - best.clean_accuracy, 9):
        return f"{text}, {_points(price)} below that of {cleanest.model}."
    return text + (", which no model beats." if len(known) == len(verdict.places) else ".")


def checks(verdict: Verdict, record: dict[str, Any]) -> list[Check]:
    return [
        *_significance(verdict),
        *_selection(verdict),
        *_strength(verdict),
        *_proofs(verdict),
        *_soundness(verdict, record),
    ]


def _significance(verdict: Verdict) -> Iterator[Check]:
    test, score = verdict.test, verdict.leader.score
    if test is None or score.value == 0:
        return
    if not test.significant:
        yield from _without_a_win(verdict)
        return
    low, high = sorted(math.copysign(1, test.difference) * x for x in (test.ci_low, test.ci_high))
    chance = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.3f}"
    text = f"{points(low)} to {_points(high)} on the same {test.samples:,} images"
    if any(score.seeds > 1 for _, score in verdict.rivals[:2]):
        text += ", counting the spread between seeds"
    text += f"; {chance}."
    yield Check("good", "The lead is more than chance.", text)


def _without_a_win(verdict: Verdict) -> Iterator[Check]:
    test, ((best, score), second, *_) = verdict.test, verdict.rivals
    is_sure = verdict.lead and not (score.doubts or score.statistical)
    if is_proved := is_sure and score.floor > second.score.value:
        text = f"the floor of {best.model} is above the attacked figure of {second.row.model}."
        yield Check("good", "Part of the lead is proved.", f"On these images {text}")
    if not test.p_value < LEVEL:
        title = "The lead may be chance." if verdict.lead else "There is no lead."
        if is_proved:
            title = "On other images it may not hold."
        yield Check("doubt", title, f"The top two are {test.verdict}.")
    elif not is_proved:
        text = f"The figure of {best.model} may be far too high."
        yield Check("doubt", "The lead proves nothing.", text)


def _selection(verdict: Verdict) -> Iterator[Check]:
    curves = verdict.curves.values()
    if picked := [each.name for each in curves if each.is_picked]:
        text = f"of {some(picked)} was picked on these images, and is likely lower on others."
        yield Check("doubt", "The best checkpoint", text)
    notices: dict[str, list[str]] = {}
    for each in curves:
        if notice := each.best.row.order_notice:
            notices.setdefault(notice, []).append(each.name)
    for notice, names in notices.items():
        yield Check("doubt", f"No training curve for {some(names)}.", notice)


def _strength(verdict: Verdict) -> Iterator[Check]:
    judged = verdict.judged
    if doubted := [each.model for each, score in verdict.listed if score.doubts]:
        yield Check("bad", "Doubted:", f"the figure for {some(doubted)}.")
    if above_0 := [each.model for each, score in verdict.weak if score.value]:
        whose = "These figures" if len(above_0) == len(judged) else f"Those of {some(above_0)}"
        yield Check("doubt", "No strong attack contributed.", f"{whose} may be far too high.")
    elif verdict.weak:
        yield Check("good", "No stronger attack is needed", "where nothing is left.")
    elif inexact := sum(not score.exact for _, score in judged):
        which = "every figure" + " that is not exact" * (inexact < len(judged))
        yield Check("good", "A strong attack contributed", f"to {which}.")


def _proofs(verdict: Verdict) -> Iterator[Check]:
    if exact := [each.model for each, score in verdict.places if score.exact]:
        text = f"for {some(exact)}: each image is either proved or broken."
        yield Check("good", "The figure is exact", text)
    yield from (Check("doubt", "No proof:", f"{why}.") for why in verdict.board.unproved)


def _soundness(verdict: Verdict, record: dict[str, Any]) -> Iterator[Check]:
    places = verdict.places
    if failed := [each.model for each, score in places if score.status == "failed"]:
        yield Check("bad", "Some work failed.", f"No figure for {some(failed)}.")
    elif record["failures"]:
        yield Check("doubt", "Some work failed", "elsewhere in this run.")
    skipped = [each.model for each, score in places if score.status == "skipped"]
    if skipped and verdict.board.attacked:
        yield Check("doubt", "Not attacked:", f"{some(skipped)}, so there is no figure.")
    listed = {row.model for row, _ in verdict.listed}
    flagged = [row.model for row, _ in places if set(row.cautions) - {NO_STRONG_ATTACK}]
    doubted = [row.model for row, score in places if score.doubts]
    unlisted = [name for name in dict.fromkeys(flagged + doubted) if name not in listed]
    if shown := [name for name in flagged if name in listed]:
        yield Check("bad", "Serious findings", f"for {some(shown + unlisted)}.")
    elif unlisted:
        text = f"only for checkpoints that are not listed here: {some(unlisted)}."
        yield Check("doubt", "Serious findings", text)
    elif failed or record["failures"]:
        yield Check("doubt", "No serious finding", "in the work that finished.")
    else:
        yield Check("good", "No serious finding", "under this threat.")
    if record["missed"]:
        yield Check("bad", "An expectation was missed.", "See the findings.")
    elif record["suite"]["expect"]:
        yield Check("good", "Every expectation", "of the suite is met.")


def _points(difference: float) -> str:
    return f"{points(difference)} points"
