"""A run from end to end: suite → plan → units → store → tables → analyses → reports."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from harness.allocator import reusing_freed_memory
from harness.components.extras import require
from harness.components.registry import Registry
from harness.devices import choose_device, repeatable_float32
from harness.errors import InputError
from harness.execution.dispatch import execute
from harness.execution.ledger import Ledger, recall
from harness.models.lineup import Lineup
from harness.output.publishing import publish, require_writable, staging
from harness.output.redaction import to_store
from harness.output.rendering import render
from harness.output.results import Results
from harness.output.writing import write_record, write_results
from harness.planning.forecast import Forecast, forecast
from harness.planning.plan import Plan, outline
from harness.planning.units import Bench, core_digest
from harness.privacy.guard import keeping_secrets
from harness.progress import Progress
from harness.storage.cache import cache_folder
from harness.storage.contents import contents_of
from harness.storage.store import Store
from harness.suite.resolved import Suite, load_suite
from harness.suite.written import Overrides, SuiteFile, SuiteSource
from harness.tables.assembly import assemble

if TYPE_CHECKING:
    from harness.execution.cluster import Cluster


@keeping_secrets()
def check(
    suite: SuiteSource,
    *,
    overrides: Overrides = (),
    device: str = "auto",
    scheduler: str | None = None,
    plugins: Iterable[object] = (),
) -> Forecast:
    """Raises an `InputError` that lists every problem, or says what a run would do."""
    store = Store(cache_folder())
    with repeatable_float32(chosen := choose_device(device)), ExitStack() as resources:
        lineup = _checked(load_suite(SuiteFile(suite, overrides), Registry(plugins)), chosen, store)
        untrained = lineup.recall_weights(store)
        cluster = _cluster(lineup, 1, scheduler, device, resources)
        return forecast(_plan(lineup, store, cluster, resources), untrained)


@keeping_secrets()
def run(
    suite: SuiteSource,
    *,
    out: str | Path | None = None,
    overrides: Overrides = (),
    fresh: bool = False,
    device: str = "auto",
    workers: int = 1,
    scheduler: str | None = None,
    progress: bool = True,
    plugins: Iterable[object] = (),
) -> Results:
    """Runs a suite, given as a path, a shipped suite's name or a dict, and writes its folder.

    `overrides` are `KEY=VALUE` texts or a dict of dotted keys. `fresh` recomputes the attacks and
    keeps trained models. Attacks go to `workers` local processes, or to a Dask `scheduler`.
    Bad input raises `InputError`; a failed unit shows in the results.
    """
    loaded = load_suite(SuiteFile(suite, overrides), Registry(plugins))
    loaded.file.stop_on_problems()
    folder = Path(out) if out else Path("reports", re.sub(r"[^\w.-]+|^\.+", "-", loaded.name))
    require_writable(folder)
    if workers < 1 or (workers > 1 and scheduler):
        raise InputError("expected either a number of workers from 1, or a scheduler")
    store, shown = Store(cache_folder()), Progress(progress)
    with repeatable_float32(chosen := choose_device(device)), ExitStack() as resources:
        resources.enter_context(reusing_freed_memory())
        lineup = _checked(loaded, chosen, store)
        cluster = _cluster(lineup, workers, scheduler, device, resources)
        lineup.train(store, shown)
        plan = _plan(lineup, store, cluster, resources)
        units = plan.units()
        ledger = Ledger(plan.bench.records) if fresh else recall(units, plan.bench)
        execute(units, ledger, shown, loaded.header.time_limit, cluster)
    return _write(assemble(plan, ledger, folder), loaded)


def _checked(suite: Suite, device: torch.device, store: Store) -> Lineup:
    # Our own code counts by its files, so those are read before anyone can edit them.
    core_digest()
    contents_of([each.target for each in (*suite.attacks.values(), *suite.analyses.values())])
    lineup = Lineup(suite, device)
    with ExitStack() as loans:
        if lineup.is_open:
            outline(lineup, lineup.classifiers(loans))
    suite.file.stop_on_problems()
    lineup.check_setups(store)
    suite.file.stop_on_problems()
    return lineup


def _cluster(
    lineup: Lineup, workers: int, scheduler: str | None, device: str, resources: ExitStack
) -> "Cluster | None":
    if workers == 1 and not scheduler:
        return None
    require("distributed", "distributed>=2024.8")
    from harness.execution.cluster import Cluster

    return Cluster(workers, scheduler, device, lineup.suite.header.time_limit, resources)


def _plan(lineup: Lineup, store: Store, cluster: "Cluster | None", loans: ExitStack) -> Plan:
    models = lineup.contenders(store, loans)
    on_workers = cluster.take_on(models.values()) if cluster else {}
    bench = Bench(lineup.data, lineup.suite.seed, lineup.device, store, on_workers)
    return Plan(lineup, models, bench)


def _write(results: Results, suite: Suite) -> Results:
    results = to_store(results, suite)
    with staging(results.folder) as scratch:
        write_results(results, scratch)
        write_record(results, scratch)
        # Reports read what was stored, exactly as they will when written again.
        render(Results.open(scratch), suite.reports.values(), suite.registry, scratch)
        write_record(results, scratch)
        return publish(scratch, results.folder)
