"""A run from end to end: suite → plan → units → store → tables → analyses → reports."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from harness.assembly import assemble
from harness.devices import default_device, repeatable_float32
from harness.execution import execute
from harness.lineup import Lineup
from harness.output import publish, require_writable, staging, write_record, write_results
from harness.plan import Outline, Plan, outline
from harness.progress import Progress
from harness.registry import Registry
from harness.rendering import render
from harness.results import Results
from harness.store import Store, cache_folder
from harness.suite import Suite, load_suite
from harness.suite_file import Overrides, SuiteFile, SuiteSource
from harness.units import Bench


def check(
    suite: SuiteSource, *, overrides: Overrides = (), plugins: Iterable[object] = ()
) -> Outline:
    """Raises an `InputError` that lists every problem, or returns what would run."""
    return _prepare(load_suite(SuiteFile(suite, overrides), Registry(plugins)))[1]


def run(
    suite: SuiteSource,
    *,
    out: str | Path | None = None,
    overrides: Overrides = (),
    fresh: bool = False,
    progress: bool = True,
    plugins: Iterable[object] = (),
) -> Results:
    """Runs a suite, given as a path, a shipped suite's name or a dict, and writes its folder.

    `overrides` are `KEY=VALUE` texts or a dict of dotted keys. `fresh` recomputes the attacks and
    keeps trained models. Bad input raises `InputError`; a failed unit shows in the results.
    """
    loaded = load_suite(SuiteFile(suite, overrides), Registry(plugins))
    loaded.file.stop_on_problems()
    folder = Path(out) if out else Path("reports", re.sub(r"[^\w.-]+|^\.+", "-", loaded.name))
    require_writable(folder)
    store, shown = Store(cache_folder()), Progress(progress)
    with repeatable_float32(), ExitStack() as loans:
        lineup, _ = _prepare(loaded)
        lineup.train(store, shown)
        bench = Bench(lineup.data, loaded.seed, lineup.device, store)
        plan = Plan(lineup, lineup.contenders(loans), bench)
        ledger = execute(plan.units(), bench, shown, fresh=fresh)
    results = assemble(plan, ledger, folder)
    with staging(folder) as scratch:
        write_results(results, scratch)
        write_record(results, scratch)
        # Reports read what was stored, exactly as they will when written again.
        render(Results.open(scratch), loaded.reports.values(), loaded.registry, scratch)
        write_record(results, scratch)
        publish(scratch, folder)
    return Results.open(folder)


def _prepare(suite: Suite) -> tuple[Lineup, Outline]:
    lineup, found = Lineup(suite, default_device()), Outline()
    with ExitStack() as loans:
        if lineup.is_open:
            found = outline(lineup, lineup.classifiers(loans))
    suite.file.stop_on_problems()
    return lineup, found
