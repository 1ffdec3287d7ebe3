"""The failures and findings of a run, each with the views that it bears on."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from harness import Results
from harness.reporting import NO_STRONG_ATTACK, Expectation, Lineage, Score, Trial, eps_text
from harness_reports.switches import Switches, Views
from harness_reports.views import View

RANKS = {"failed": 0, "missed": 0, "serious": 0, "warning": 1}


class Concern(NamedTuple):
    """`doubts` are the views in which the model's figure is doubted for this reason.

    `family` is the model's recipe or curve, or else the model. A concern may stand for findings
    that are `alike`: then `members` and `attack` name them all, and the message is the first's.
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
    members: str = ""
    alike: tuple["Concern", ...] = ()


def concerns(results: Results, switches: Switches) -> list[Concern]:
    """The gravest first."""
    lineage = Lineage(results)
    found = [_finding(each, results, switches, lineage) for each in results.findings.itertuples()]
    every = [*_failures(results, switches), *_misses(results, switches), *_grouped(found, lineage)]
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
            views = _views_at(switches, trial.threat, trial.eps)
        yield Concern("failed", text, views)


def _misses(results: Results, switches: Switches) -> Iterator[Concern]:
    """A gate's bears on the threat and budget that it names."""
    suite, places = results.record["suite"], dict[str, Any]()
    for entry in (each for each in suite["expect"] if "table" not in each):
        places |= dict.fromkeys(Expectation.model_validate(entry).misses(results.summary), entry)
    on_tables = (each for each in suite["expect"] if "table" in each)
    for entry, gate in zip(on_tables, results.record.get("metric_gates", ()), strict=False):
        metric = suite.get("metrics", {}).get(entry["metric"], {})
        parts = metric, metric.get("where", {}), entry, entry["where"]
        places[gate["text"]] = {k: v for part in parts for k, v in part.items() if v is not None}
    for text in results.record["missed"]:
        place = places.get(text, {})
        yield Concern("missed", text, _views_at(switches, place.get("threat"), place.get("eps")))


def _views_at(switches: Switches, threat: str | None, eps: float | None) -> Views:
    """None stands for any. What no view offers goes with its threat, so that it is not missed."""
    views = Views(
        number
        for number, view in enumerate(switches.views)
        for name, budget in [(view.board.threat, view.eps), *_searched(view)]
        if threat in (None, name) and eps in (None, budget)
    )
    return views or switches.views_of(threat)


def _grouped(findings: list[Concern], lineage: Lineage) -> Iterator[Concern]:
    """Those of one family that differ only in their member, their attack and their figures."""
    groups = defaultdict(list)
    for each in findings:
        words = re.sub(r"\d[\d.,]*", "", each.message.replace(each.attack, ""))
        groups[each._replace(model="", attack="", members="", message=words)].append(each)
    for first, *rest in groups.values():
        alike = (first, *rest)
        yield first._replace(
            model=first.model if all(each.model == first.model for each in rest) else first.family,
            members=lineage.in_words(each.model for each in alike),
            attack=", ".join(dict.fromkeys(each.attack for each in alike if each.attack)),
            alike=alike if any(each.message != first.message for each in rest) else (),
        )


def _name(trial: Trial) -> str:
    """As it starts a line of the record's `failures`."""
    budget = "" if trial.eps is None else f" {eps_text(trial.eps)}"
    return f"{trial.model}, {trial.threat}{budget}, {trial.attack}: "


def _finding(row: Any, results: Results, switches: Switches, lineage: Lineage) -> Concern:
    """A serious one reaches every threat that is searched in the same way, as its doubt does."""
    threats = results.record["threats"]
    reached = {row.threat} if row.threat in threats else set(threats)
    if row.severity == "serious":
        families = {threats[name]["family"] for name in reached}
        reached = {name for name, each in threats.items() if each["family"] in families}
    listed = results.record["models"].get(row.model, {}).get("recipe", row.model)
    views = Views(
        number
        for number, view in enumerate(switches.views)
        if any(threat in reached for threat, _ in _searched(view))
        if _holds(row.code, listed, view)
    )
    doubts = Views(
        number
        for number in views
        for score in _scores(listed, switches.views[number])
        if row.severity == "serious" and row.code in score.doubts.split(", ")
    )
    names = row.model, row.code, row.attack, row.threat if len(threats) > 1 else ""
    whose = lineage.family(row.model), lineage.in_words([row.model])
    return Concern(row.severity, row.message, views, *names, doubts, *whose)


def _scores(model: str, view: View) -> list[Score]:
    """A model's at this view, or without a name everyone's."""
    column = view.board.eps.index(view.eps)
    return [row.scores[column] for row in view.board.rows if model in ("", row.model)]


def _holds(code: str, model: str, view: View) -> bool:
    """These findings are made once for all threats, though they may be true of only some."""
    if code == NO_STRONG_ATTACK:
        return any(s.status == "ok" and not (s.strong or s.exact) for s in _scores(model, view))
    if code == "not-attacked":
        return any(score.status == "skipped" for score in _scores(model, view))
    return code != "not-certified" or bool(view.board.unproved)


def _searched(view: View) -> list[tuple[str, float]]:
    members = [(each.name, eps) for each, eps in view.board.terms.members]
    return members or [(view.board.threat, view.eps)]
