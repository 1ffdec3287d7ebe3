"""The failures and findings of a run, each with the views that it bears on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from harness import Results
from harness.reporting import NO_STRONG_ATTACK, Trial, eps_text
from harness_reports.switches import Switches, Views
from harness_reports.views import View

RANKS = {"failed": 0, "missed": 0, "serious": 0, "warning": 1}


class Concern(NamedTuple):
    """`doubts` are the views in which the model's figure is doubted for this reason.

    `family` is the model's recipe or curve, or else the model.
    """

    severity: str
    message: str
    views: Views
    model: str = ""
    code: str = ""
    attack: str = ""
    threat: str = ""
    doubts: Views = Views()
    family: str = ""


def concerns(results: Results, switches: Switches) -> list[Concern]:
    """The gravest first."""
    missed = [Concern("missed", each, switches.everywhere) for each in results.record["missed"]]
    found = [_finding(each, results, switches) for each in results.findings.itertuples()]
    every = [*_failures(results, switches), *missed, *found]
    return sorted(every, key=lambda each: RANKS.get(each.severity, 2))


def elsewhere(every: list[Concern], switches: Switches) -> list[Concern]:
    """Each with the views that it does not bear on, in which the page folds it away."""
    turned = [each._replace(views=switches.everywhere - each.views) for each in every]
    return [each._replace(doubts=Views()) for each in turned if each.views]


def bearing(some: list[Concern]) -> Views:
    return Views().union(*(each.views for each in some))


def _failures(results: Results, switches: Switches) -> Iterator[Concern]:
    """A trial's bears on its threat and budget, and any other on the whole run."""
    trials = {_name(trial): trial for trial in results.trials}
    for text in results.record["failures"]:
        views = switches.everywhere
        if trial := next((each for name, each in trials.items() if text.startswith(name)), None):
            views = Views(
                number
                for number, view in enumerate(switches.views)
                for threat, eps in _searched(view)
                if threat == trial.threat and trial.eps in (None, eps)
            )
        yield Concern("failed", text, views)


def _name(trial: Trial) -> str:
    """As it starts a line of the record's `failures`."""
    budget = "" if trial.eps is None else f" {eps_text(trial.eps)}"
    return f"{trial.model}, {trial.threat}{budget}, {trial.attack}: "


def _finding(row: Any, results: Results, switches: Switches) -> Concern:
    """A serious one reaches every threat that is searched in the same way, as its doubt does."""
    threats = results.record["threats"]
    reached = {row.threat} if row.threat in threats else set(threats)
    if row.severity == "serious":
        families = {threats[name]["family"] for name in reached}
        reached = {name for name, each in threats.items() if each["family"] in families}
    listed = switches.recipes.get(row.model, row.model)
    views = Views(
        number
        for number, view in enumerate(switches.views)
        if any(threat in reached for threat, _ in _searched(view))
        if _holds(row.code, listed, view)
    )
    doubts = Views(
        number
        for number in views
        for each, score in switches.views[number].verdict.places
        if row.severity == "serious" and listed in ("", each.model)
        if row.code in score.doubts.split(", ")
    )
    names = row.model, row.code, row.attack, row.threat if len(threats) > 1 else ""
    family = results.record["models"].get(row.model, {}).get("curve", listed)
    return Concern(row.severity, row.message, views, *names, doubts, family)


def _holds(code: str, model: str, view: View) -> bool:
    """These findings are made once for all threats, though they may be true of only some."""
    places = view.verdict.places
    if code == NO_STRONG_ATTACK:
        return any(each.model == model for each, _ in view.verdict.weak)
    if code == "not-attacked":
        return any(each.model == model and s.status == "skipped" for each, s in places)
    return code != "not-certified" or bool(view.board.unproved)


def _searched(view: View) -> list[tuple[str, float]]:
    members = [(each.name, eps) for each, eps in view.board.terms.members]
    return members or [(view.board.threat, view.eps)]
