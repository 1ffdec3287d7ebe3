"""A verdict in words: who wins, by how much, and how surely."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from harness.reporting import NO_STRONG_ATTACK, percent
from harness_reports.verdict import LEVEL, Outcome, Verdict

MOST_NAMED = 3
HEADLINES = {
    Outcome.NOT_ATTACKED: "No attack was run",
    Outcome.NO_FIGURE: "No model has a figure",
    Outcome.ONLY_PROVED: "{best}: {figure}",
    Outcome.DOUBTED: "{the} figure of {best} is doubted",
    Outcome.ALONE: "{best}: {figure}",
    Outcome.ALL_BROKEN: "No model withstands this budget",
    Outcome.TIED: "{best} and {second} are level",
    Outcome.TOO_CLOSE: "{best} and {second} are too close to call",
    Outcome.APPEARS_TO_LEAD: "{best} appears to lead by {lead}",
    Outcome.RESISTS_BEST: "{best} resists its targets best, by {lead}",
    Outcome.LEADS: "{best} leads by {lead}",
    Outcome.WINS: "{best} wins by {lead}",
}


class Check(NamedTuple):
    state: Literal["good", "doubt", "bad"]
    title: str
    text: str


def headline(verdict: Verdict) -> str:
    (best, score), others = verdict.leader, verdict.judged[1:]
    bound = "" if score.strong or score.exact or not score.value else "at most "
    return HEADLINES[verdict.outcome].format(
        best=best.model,
        figure=score.bounds if score.proved else f"{bound}{score.text} {verdict.board.measure}",
        the="No winner: the" if others else "The",
        second=others and others[0].row.model,
        lead=others and _points(score.value - others[0].score.value),
    )


def bounds(verdict: Verdict) -> str:
    """Both ends of the best figure, unless the headline has them."""
    best, score = verdict.leader
    is_said = verdict.outcome in (Outcome.ALONE, Outcome.ONLY_PROVED)
    return f"{best.model}: {score.bounds}" if score.proved and not is_said else ""


def detail(verdict: Verdict) -> str:
    board, judged, (best, score) = verdict.board, verdict.judged, verdict.leader
    if verdict.outcome is Outcome.NO_FIGURE and board.terms.members:
        return "A union needs a figure under each of its threats."
    if verdict.outcome in (Outcome.NOT_ATTACKED, Outcome.NO_FIGURE):
        return "Only clean accuracy is known."
    size, _, last = board.terms.size(verdict.eps).rpartition(" ")
    where = f"at {size}\u00a0{last}{board.terms.aside}"
    kept = "off the attacker’s target" if board.targeted else "correct"
    if verdict.outcome is Outcome.ONLY_PROVED:
        subject = f"The smoothed classifier of {best.model}" if score.statistical else best.model
        return (
            f"{subject} keeps at least {percent(score.floor)} of the images {kept} {where}. No "
            "attack gave a figure, so the true one may be much higher."
        )
    if score.value == 0:
        return f"The attacks broke every image {where}."
    is_trusted = score.strong and not score.doubts
    shares = ["at most " * (is_trusted and s.floor < s.value) + s.text for _, s in judged]
    subject = f"{best.model} keeps" if is_trusted else f"These attacks leave {best.model}"
    text = f"{subject} {shares[0]} of the images {kept} {where}"
    if verdict.outcome is Outcome.DOUBTED:
        return f"{text}, but the findings speak against that figure: {score.doubts}."
    if verdict.outcome is Outcome.ALONE:
        subject = "" if score.strong else "it "
        return f"{text}, and {subject}gets {best.clean} right without an attack."
    text += f", and {judged[1].row.model} {shares[1]}. "
    cleanest = max((place.row for place in judged), key=lambda each: each.clean_accuracy)
    if cleanest is best:
        return f"{text}No model beats its clean accuracy of {best.clean}."
    price = _points(cleanest.clean_accuracy - best.clean_accuracy)
    return f"{text}Its clean accuracy is {best.clean}, {price} below that of {cleanest.model}."


def checks(verdict: Verdict, record: dict[str, Any]) -> list[Check]:
    return [
        *_significance(verdict),
        *_strength(verdict),
        *_proofs(verdict),
        *_soundness(verdict, record),
    ]


def _significance(verdict: Verdict) -> Iterator[Check]:
    test, (best, score) = verdict.test, verdict.leader
    if test is None or score.value == 0:
        return
    if test.p_value < LEVEL and (score.doubts or not score.strong):
        second = verdict.judged[1]
        if score.floor > second.score.value and not (score.doubts or score.statistical):
            text = f"The floor of {best.model} is above the attacked figure of {second.row.model}."
            yield Check("good", "Part of the lead is proved.", text)
        else:
            text = f"The figure of {best.model} may be far too high."
            yield Check("doubt", "The lead proves nothing.", text)
        return
    if not test.significant:
        title = "The lead may be chance." if test.difference else "There is no lead."
        yield Check("doubt", title, f"The top two are {test.verdict}.")
        return
    low, high = sorted(100 * abs(limit) for limit in (test.ci_low, test.ci_high))
    chance = "p < 0.001" if test.p_value < 0.001 else f"p = {test.p_value:.2g}"
    text = f"{low:.1f} to {high:.1f} points on the same {test.samples:,} images; {chance}."
    yield Check("good", "The lead is more than chance.", text)


def _strength(verdict: Verdict) -> Iterator[Check]:
    judged = verdict.judged
    if doubted := [each.model for each, score in judged if score.doubts]:
        yield Check("bad", "Doubted:", f"the figure for {_listed(doubted)}.")
    if weak := [each.model for each, score in judged if not (score.strong or score.exact)]:
        whose = "These figures" if len(weak) == len(judged) else f"Those of {_listed(weak)}"
        yield Check("doubt", "No strong attack contributed.", f"{whose} may be far too high.")
    elif inexact := sum(not score.exact for _, score in judged):
        which = "every figure" + " that is not exact" * (inexact < len(judged))
        yield Check("good", "A strong attack contributed", f"to {which}.")


def _proofs(verdict: Verdict) -> Iterator[Check]:
    if exact := [each.model for each, score in verdict.places if score.exact]:
        text = f"for {_listed(exact)}: each image is either proved or broken."
        yield Check("good", "The figure is exact", text)
    yield from (Check("doubt", "No proof:", f"{why}.") for why in verdict.board.unproved)


def _soundness(verdict: Verdict, record: dict[str, Any]) -> Iterator[Check]:
    places = verdict.places
    if failed := [each.model for each, score in places if score.status == "failed"]:
        yield Check("bad", "Some work failed.", f"No figure for {_listed(failed)}.")
    elif record["failures"]:
        yield Check("doubt", "Some work failed", "elsewhere in this run.")
    if flagged := [each.model for each, _ in places if set(each.cautions) - {NO_STRONG_ATTACK}]:
        yield Check("bad", "Serious findings", f"for {_listed(flagged)}.")
    else:
        yield Check("good", "No serious finding", "in any model.")
    if record["missed"]:
        yield Check("bad", "An expectation was missed.", "See the findings.")
    elif record["suite"]["expect"]:
        yield Check("good", "Every expectation", "of the suite is met.")


def _points(difference: float) -> str:
    return f"{100 * difference:.{1 if difference >= 0.001 else 2}f} points"


def _listed(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
