"""Gathers the findings of a run."""

from collections.abc import Iterator
from itertools import groupby

import pandas as pd
from torch import Tensor

from harness import Analysis, Measured, Probe, ProbeTask, Results, Study
from harness.reporting import Finding, findings_table
from harness_findings import attack_checks, completeness, probes
from harness_findings.evidence import cases
from harness_findings.masking import check_strength, check_strong_attacks
from harness_findings.model_checks import check_model, defeats_every_loss, gradient_fault

SEVERITIES = ("serious", "warning", "note")


class Findings(Analysis):
    """Checks whether each figure can be believed."""

    def probes(self, study: Study) -> Iterator[Probe]:
        for name in study.models:
            yield Probe(name, name, probe_model, scope="first")
        for trial in study.trials:
            traits, threat = study.traits(trial.attack), study.threats[trial.threat]
            iterates = traits.gradient and not (traits.one_step or traits.strong)
            if iterates and trial.eps and not study.models[trial.model].random:
                arguments = {"threat": threat.without_budgets(), "eps": trial.eps}
                yield Probe(trial, trial.model, probes.continued, arguments, trial, "first")

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        found = sorted(_findings(results, measured), key=lambda f: SEVERITIES.index(f.severity))
        # The smallest budget at which something shows stands for all the others.
        table = findings_table(found).drop_duplicates(
            ["model", "attack", "code"], ignore_index=True
        )
        return {"findings": table}


def probe_model(task: ProbeTask) -> dict[str, Tensor]:
    return probes.outputs_and_gradients(task) | completeness.explained_change(task)


def _findings(results: Results, measured: Measured) -> Iterator[Finding]:
    for model in results.record["models"]:
        yield from check_model(results, model, measured.get(model))
    for (model, _), group in groupby(cases(results), lambda case: (case.model, case.threat)):
        rising, fault = list(group), gradient_fault(results, model, measured.get(model))
        is_useless = defeats_every_loss(results, model, measured.get(model))
        unexplained = completeness.unexplained_change(measured.get(model))
        for case in rising:
            yield from check_strength(case, fault, unexplained, measured)
            yield from check_strong_attacks(case, is_useless, unexplained)
            yield from attack_checks.check_settling(case)
        yield from attack_checks.check_growth(rising)
    yield from attack_checks.check_convergence(measured)
    yield from attack_checks.check_budgets(results)
    yield from attack_checks.check_memory(results)
    yield from attack_checks.check_rounding(results)
