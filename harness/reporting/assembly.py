"""Gathers a finished plan into results: the tables, the analyses' tables and the run's record."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.execution.ledger import Ledger
from harness.planning.plan import Plan, not_cached
from harness.records.errors import describe
from harness.records.findings import Finding, findings_table
from harness.reporting.analysis import Analysis
from harness.reporting.metrics import metrics_tables
from harness.reporting.pairing import SOURCE_IMAGES, source_images
from harness.reporting.results import Results
from harness.storage.reads import UNREPEATABLE
from harness.suite.resolved import Suite
from harness.tables.proofs import contradictions, proof_findings
from harness.tables.recipes import recipe_of, recipes_tables
from harness.tables.run_record import run_record
from harness.tables.summary import tabulate
from harness.tables.trust import with_trust

logger = logging.getLogger("harness")


def assemble(plan: Plan, ledger: Ledger, folder: Path) -> Results:
    notices = [*plan.notices(), *_unrepeatable(plan, ledger)]
    record, tables = run_record(plan, ledger), tabulate(plan, ledger)
    if "certificates" in tables:
        notices += proof_findings(tables["certificates"])
        record["failures"] += contradictions(tables["certificates"])
    tables["findings"] = findings_table(notices)
    sample = plan.experiment.sample
    indices = sample.test.rows[sample.indices]
    tables[SOURCE_IMAGES] = source_images(indices, sample.labels, sample.image_ids)
    bare = Results(record, tables, partial(_kept_images, plan), folder)

    def trusted(findings: pd.DataFrame) -> pd.DataFrame:
        return with_trust(bare.summary, findings, record["threats"])

    def analysed(summary: pd.DataFrame) -> Results:
        recipes = recipes_tables(summary, bare.samples, record["models"])
        results = replace(bare, tables=tables | {"summary": summary} | recipes)
        for name in plan.probes:
            results = _with_analysis(name, plan, ledger, results)
        return results

    results = analysed(undoubted := trusted(bare.findings))
    # Any analysis may raise a doubt, and any may build on trust, as comparisons do.
    if not (summary := trusted(results.findings)).equals(undoubted):
        findings, results = results.findings, analysed(summary)
        results = replace(results, tables=results.tables | {"findings": findings})
    return _with_gates(results, plan.experiment.suite)


def _with_gates(results: Results, suite: Suite) -> Results:
    gates = [gate.outcome(suite.metrics, results.tables) for gate in suite.metric_gates]
    missed = [miss for each in suite.figure_gates for miss in each.misses(results.summary)]
    missed += [each["text"] for each in gates if not each["met"]]
    recipes = recipe_of(results.record["models"])
    return replace(
        results,
        record=results.record | {"missed": missed, "metric_gates": gates},
        tables={
            **results.tables,
            **metrics_tables(suite.metrics, suite.metric_gates, results.tables, recipes),
        },
    )


def _kept_images(plan: Plan, name: str) -> NDArray[np.float32]:
    experiment, kept = plan.experiment, plan.kept_images
    if name == "clean":
        return experiment.data.test.take(experiment.sample.indices[:kept]).numpy()
    units = plan.attacks[plan.outline.trials[int(name.removeprefix("trial-"))]]
    keys = [unit.key for unit in units if unit.clean.chunk.start < kept]
    return np.concatenate([plan.context.store.load_images(key) for key in keys])[:kept]


def _unrepeatable(plan: Plan, ledger: Ledger) -> list[Finding]:
    """Of attacks that turned out to depend on what cannot be read again."""
    found = dict.fromkeys(
        not_cached(trial.model, trial.attack, reason)
        for trial, units in plan.attacks.items()
        if not plan.models[trial.model].contents.unseen
        for record in filter(None, (ledger.records.get(unit.key) for unit in units))
        if (reason := record.facts["reads"].get(UNREPEATABLE))
    )
    for finding in found:
        logger.warning(finding.message)
    return list(found)


def _with_analysis(name: str, plan: Plan, ledger: Ledger, results: Results) -> Results:
    analysis = plan.experiment.suite.analyses[name].options
    assert isinstance(analysis, Analysis)
    failures, tables, measured = list(results.record["failures"]), dict(results.tables), {}
    for label, units in plan.probes[name].items():
        if not (failure := ledger.failure_among(units)):
            measured[label] = ledger.joined(units)
        elif not ledger.failure_among([need for unit in units for need in unit.needs]):
            failures.append(f"{units[0].model.name}, analysis {name}: {failure.reason}")
    try:
        for title, table in analysis.tables(results, measured).items():
            filled = [each for each in (tables.get(title), table) if each is not None and len(each)]
            tables[title] = pd.concat(filled or [table], ignore_index=True)
    except Exception as error:  # The attacks' figures stand without it.
        logger.debug("The analysis %s failed", name, exc_info=True)
        failures.append(f"analysis {name}: {describe(error)}")
    tables["findings"] = tables["findings"].fillna({"threat": ""})
    return replace(results, record=results.record | {"failures": failures}, tables=tables)
