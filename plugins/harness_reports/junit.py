"""junit.xml: the run as test cases, for a CI system to show."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from harness import Results, Section
from harness.reporting import Expectation, Score, measure_name, threat_terms

NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
COUNTED = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class Case(NamedTuple):
    """`outcome` is the tag of the element that holds `text`."""

    group: str
    name: str
    outcome: str
    text: str


def junit(results: Results, sections: list[Section], folder: Path) -> None:
    """junit.xml: a test case for each expectation and each headline figure."""
    cases = list(_cases(results))
    outcomes = [case.outcome for case in cases]
    root = ElementTree.Element("testsuites")
    counts = {name: outcomes.count(outcome) for name, outcome in COUNTED.items()}
    suite = _add(
        root, "testsuite", name=results.record["suite"]["name"], tests=len(cases), **counts
    )
    for case in cases:
        element = _add(suite, "testcase", classname=case.group, name=case.name)
        message = {"message": case.text} if case.outcome in COUNTED.values() else {}
        _add(element, case.outcome, **message).text = _legal(case.text)
    ElementTree.indent(root)
    ElementTree.ElementTree(root).write(folder / "junit.xml", "utf-8", xml_declaration=True)


def _cases(results: Results) -> Iterator[Case]:
    """They fail exactly when the run's exit status is not 0."""
    terms = threat_terms(results)
    rows = {(row.model, row.threat, row.eps): row for row in results.headline.itertuples()}
    for gate in results.record.get("metric_gates", ()):
        yield Case("expect", gate["name"], "system-out" if gate["met"] else "failure", gate["text"])
    for entry in (each for each in results.record["suite"]["expect"] if "table" not in each):
        each = Expectation.model_validate(entry)
        name = f"{each.model}, {terms[each.threat].label(each.eps)}, {each.attack}"
        misses, row = (
            "; ".join(each.misses(results.summary)),
            rows[each.model, each.threat, each.eps],
        )
        met = "met"
        if each.certified_accuracy_at_least is not None:
            met += f": {measure_name(row.targeted)} {Score.of(row).bounds}"
        elif row.targeted and each.robust_accuracy_at_least:
            met += f": {measure_name(True)}"
        yield Case("expect", name, "failure" if misses else "system-out", misses or met)
    for row in rows.values():
        yield Case(row.model, terms[row.threat].label(row.eps), *_of_figure(row))
    if (checks := results.tables.get("certificates")) is not None:
        for row in checks[checks["status"] != "ok"].itertuples():
            name = f"{terms[row.threat].label(row.eps)}, {row.certificate}"
            yield Case(
                row.model, name, "skipped" if row.status == "skipped" else "error", row.reason
            )
    failures = "\n".join(results.record["failures"])
    yield Case("run", "every unit finished", "error" if failures else "system-out", failures)


def _of_figure(row: Any) -> tuple[str, str]:
    score = Score.of(row)
    skipped = "system-out" if score.proved else "skipped"
    outcome = {"ok": "system-out", "failed": "error", "skipped": skipped}[row.status]
    figure = f"{measure_name(row.targeted)} {score.bounds}" * (row.status == "ok" or score.proved)
    text = "; ".join(filter(None, (row.reason, figure)))
    if row.doubted:
        text += f", doubted: {row.doubts}"
    elif row.status == "ok" and not row.strong:
        text += ", with no strong attack"
    return outcome, text


def _add(parent: ElementTree.Element, tag: str, **attributes: object) -> ElementTree.Element:
    return ElementTree.SubElement(parent, tag, {k: _legal(str(v)) for k, v in attributes.items()})


def _legal(text: str) -> str:
    return NOT_XML.sub("\ufffd", text)
