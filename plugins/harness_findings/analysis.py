"""Gathers the findings of a run."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import ClassVar

import pandas as pd
from torch import Tensor

from harness import Analysis, Measured, Probe, ProbeTask, Results, Study
from harness.reporting import Finding, findings_table
from harness.search import decide
from harness_findings import attack_checks, completeness, probes
from harness_findings.evidence import WHITE_BOX, Case, cases, white_box_threats
from harness_findings.masking import check_strength, check_strong_attacks
from harness_findings.model_checks import check_model, defeats_every_loss, gradient_fault

SEVERITIES = ("serious", "warning", "note")


class Findings(Analysis):
    """Checks whether each figure can be believed."""

    table_columns: ClassVar = {"findings": Finding._fields}

    def probes(self, study: Study) -> Iterator[Probe]:
        inside = any(threat.family == WHITE_BOX for threat in study.threats.values())
        for name in study.models:
            yield Probe(name, name, probe_model if inside else probe_decisions, scope="first")
        for trial in study.trials:
            traits, threat = study.traits(trial.attack), study.threats[trial.threat]
            iterates = traits.gradient and not (traits.one_step or traits.strong)
            model = study.models[trial.model]
            if iterates and trial.eps and not (model.random or model.rejects):
                arguments = {"threat": threat.without_budgets(), "eps": trial.eps}
                yield Probe(trial, trial.model, probes.continued, arguments, trial, "first")

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        found = sorted(_findings(results, measured), key=lambda f: SEVERITIES.index(f.severity))
        # The smallest budget at which something shows stands for all the others of its family.
        table, threats = findings_table(found), results.record["threats"]
        families = table["threat"].map(lambda name: name and threats[name]["family"])
        repeats = table.assign(threat=families).duplicated(["model", "attack", "code", "threat"])
        return {"findings": table[~repeats].reset_index(drop=True)}


def probe_model(task: ProbeTask) -> dict[str, Tensor]:
    task = replace(task, model=task.model.without_rejection)
    return probes.outputs_and_gradients(task) | completeness.explained_change(task)


def probe_decisions(task: ProbeTask) -> dict[str, Tensor]:
    """All that bears on a figure for which no gradient counts."""
    images = task.images[: probes.most_images(task, probes.PROBED_IMAGES)]
    outputs = task.model.without_rejection.predict(images)
    return {"decision": decide(outputs), "label": task.labels[: len(images)]}


def _findings(results: Results, measured: Measured) -> Iterator[Finding]:
    for model in results.record["models"]:
        yield from check_model(results, model, measured.get(model))
    for (_, threat), group in groupby(cases(results), lambda case: (case.model, case.threat)):
        found = _about_the_searches(list(group), measured)
        yield from (each._replace(threat=threat) for each in found)
    yield from attack_checks.check_convergence(measured)
    yield from attack_checks.check_budgets(results)
    yield from attack_checks.check_memory(results)
    yield from attack_checks.check_rounding(results)


def _about_the_searches(rising: list[Case], measured: Measured) -> Iterator[Finding]:
    results, model = rising[0].results, rising[0].model
    is_white_box = rising[0].threat in white_box_threats(results)
    probed = measured.get(model) if is_white_box else None
    fault, unexplained = (
        gradient_fault(results, model, probed),
        completeness.unexplained_change(probed),
    )
    rejected = list(attack_checks.check_rejections(rising))
    yield from rejected
    # Beside other attacks, these would only seem weak or misled.
    rising = [case.without({each.attack for each in rejected}) for case in rising]
    for case in rising:
        yield from check_strength(case, fault, unexplained, measured)
        if is_white_box:
            yield from check_strong_attacks(
                case, defeats_every_loss(results, model, probed), unexplained
            )
        yield from attack_checks.check_settling(case)
    yield from attack_checks.check_growth(rising)
