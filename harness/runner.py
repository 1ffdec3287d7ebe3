"""A run from end to end: suite → plan → units → store → tables → analyses → reports."""

import copy
import logging
import re
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from harness.components.extras import require
from harness.components.progress import Progress, doing, showing_progress
from harness.components.registry import Registry
from harness.execution.allocator import reusing_freed_memory
from harness.execution.dispatch import execute
from harness.execution.forecast import Forecast, forecast
from harness.execution.guest import as_a_guest
from harness.execution.ledger import Ledger
from harness.models.devices import choose_device, repeatable_float32
from harness.planning.experiment import Experiment, open_experiment
from harness.planning.families import require_distinct_seeds
from harness.planning.keyed_models import KeyedModel
from harness.planning.outline import outline
from harness.planning.plan import Plan, make_plan
from harness.planning.setups import check_setups
from harness.planning.shelf import Shelf, without_checkpoints
from harness.planning.units import RunContext, core_digest
from harness.records.errors import InputError
from harness.reporting.assembly import assemble
from harness.reporting.publishing import publish, require_writable, staging
from harness.reporting.redaction import to_store
from harness.reporting.rendering import render
from harness.reporting.results import Results
from harness.reporting.writing import write_record, write_results
from harness.storage.cache import cache_folder
from harness.storage.contents import contents_of
from harness.storage.store import Store
from harness.suite.privacy.guard import keeping_secrets
from harness.suite.reading import load_suite
from harness.suite.resolved import Suite
from harness.suite.written import Overrides, SuiteFile, SuiteSource

if TYPE_CHECKING:
    from harness.execution.cluster import Cluster


@as_a_guest()
@keeping_secrets()
def check(
    suite: SuiteSource,
    *,
    overrides: Overrides = (),
    device: str = "auto",
    scheduler: str | None = None,
    progress: bool = True,
    plugins: Iterable[object] = (),
) -> Forecast:
    """Raises an `InputError` that lists every problem, or says what a run would do."""
    store = Store(cache_folder())
    with showing_progress(progress), doing("Checking the suite"), ExitStack() as resources:
        resources.enter_context(repeatable_float32(chosen := choose_device(device)))
        loaded = load_suite(SuiteFile(suite, overrides), Registry(plugins))
        experiment, shelf = _checked(loaded, chosen, store, resources)
        subjects = experiment.subjects.items()
        untrained = [name for name, each in subjects if not each.recall_weights(store)]
        cluster = _cluster(loaded, 1, scheduler, device, resources)
        plan = _plan(experiment, shelf, store, cluster, resources)
        with doing("Estimating the time"):
            return forecast(plan, untrained)


@as_a_guest()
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
    with showing_progress(progress), doing("Checking the suite"):
        loaded = load_suite(SuiteFile(suite, overrides), Registry(plugins))
        loaded.file.stop_on_problems()
        folder = Path(out or Path("reports", re.sub(r"[^\w.-]+|^\.+", "-", loaded.name)))
        require_writable(folder)
        folder = folder.absolute()  # A model's code may change the working folder.
        if workers < 1 or (workers > 1 and scheduler):
            raise InputError("expected either a number of workers from 1, or a scheduler")
        store, shown = Store(cache_folder()), Progress(progress)
        with repeatable_float32(chosen := choose_device(device)), ExitStack() as resources:
            resources.enter_context(reusing_freed_memory())
            experiment, shelf = _checked(loaded, chosen, store, resources)
            cluster = _cluster(loaded, workers, scheduler, device, resources)
            for name, subject in experiment.subjects.items():
                with doing(f"Getting the weights of {name}"):
                    subject.train(store, shown.about(name))
            with doing("Planning"):
                plan = _plan(experiment, shelf, store, cluster, resources)
                units, ledger = plan.units(), Ledger(plan.context)
                ledger.recall(() if fresh else units)
            execute(units, ledger, shown, loaded.header.time_limit, cluster)
        with doing("Writing the tables and reports"):
            return _write(assemble(plan, ledger, folder), loaded)


def evaluate(
    model: Callable[..., Any],
    images: Any,
    labels: Any = None,
    *,
    eps: float | str | Sequence[float | str],
    norm: str = "linf",
    target: str | None = None,
    access: str = "gradients",
    queries: int | None = None,
    attacks: Sequence[str] | Mapping[str, Any] | None = None,
    certificates: Sequence[str] | Mapping[str, Any] | None = None,
    normalize: Mapping[str, Any] | None = None,
    weights: str | Path | Sequence[str | Path] | None = None,
    weights_key: str | None = None,
    seeds: int | Sequence[int] | None = None,
    scale: float | None = None,
    channel_order: str = "rgb",
    size: int | tuple[int, int] | None = None,
    output: int | str | None = None,
    class_names: Sequence[str | int] | None = None,
    check_setup: bool = True,
    reject: Mapping[str, Any] | None = None,
    first_label: int = 0,
    samples: int | None = None,
    layout: str | None = None,
    image_key: str | None = None,
    label_key: str | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Results:
    """Runs `attacks`, or the default one, on a model that is then left as it was found.

    The model is a torch module or a function. With `weights`, a copy of it gets them.
    `images` is an array or tensor of pixels with `labels`, or a torch Dataset without them. The
    other arguments mean what they do in a suite. The output goes to `out`, or to a new temporary
    folder; the result's `folder` says where.
    """
    (source,), (builder,) = map(Registry().defaults, ("source_for_objects", "builder_for_objects"))
    data = images if labels is None else (images, labels)
    entry = {
        "use": builder,
        "factory": lambda: copy.deepcopy(model) if weights else model,
        "normalize": normalize,
        "weights": weights,
        "weights_key": weights_key,
        "seeds": seeds,
        "scale": scale,
        "channel_order": channel_order,
        "size": size,
        "output": output,
        "class_names": class_names,
        "check_setup": check_setup,
        "reject": reject,
    }
    outsider = {"access": access, "queries": queries}
    suite = {
        "name": getattr(model, "__name__", type(model).__name__),
        "seed": seed,
        "data": {
            "use": source,
            "factory": lambda: data,
            "layout": layout,
            "image_key": image_key,
            "label_key": label_key,
            "first_label": first_label,
            "samples": samples,
            "select": "random" if samples else "first",
        },
        "models": {"model": entry},
        "threats": {norm: {"norm": norm, "eps": eps, "target": target} | outsider},
        "attacks": attacks,
        "certificates": certificates,
    }
    return run(
        suite, out=out or tempfile.mkdtemp(prefix="harness-"), device=device, progress=progress
    )


def _checked(
    suite: Suite, device: torch.device, store: Store, resources: ExitStack
) -> tuple[Experiment, Shelf]:
    """The experiment leaves its checkpoints to the shelf."""
    # Our own code counts by its files, so those are read before anyone can edit them.
    core_digest()
    blocks = suite.attacks, suite.certificates, suite.analyses
    contents_of([each.target for block in blocks for each in block.values()])
    if experiment := open_experiment(suite, device):
        with ExitStack() as restore:
            outline(experiment, experiment.classifiers(restore, calibrated=False))
        require_distinct_seeds(suite, experiment.subjects)
    suite.file.stop_on_problems()
    assert experiment is not None
    check_setups(experiment, store)
    suite.file.stop_on_problems()
    shelf = resources.enter_context(closing(Shelf(experiment, store)))
    return without_checkpoints(experiment), shelf


def _cluster(
    suite: Suite, workers: int, scheduler: str | None, device: str, resources: ExitStack
) -> "Cluster | None":
    if workers == 1 and not scheduler:
        return None
    require("distributed", "distributed>=2024.8")
    from harness.execution.cluster import Cluster

    return Cluster(workers, scheduler, device, suite.header.time_limit, resources)


def _plan(
    experiment: Experiment,
    shelf: Shelf,
    store: Store,
    cluster: "Cluster | None",
    restore: ExitStack,
) -> Plan:
    suite = experiment.suite
    require_distinct_seeds(suite, experiment.subjects)
    found = shelf.keyed_models() | {
        name: KeyedModel.of(name, each, store)
        for name, each in experiment.assemblies(restore, calibrated=True).items()
    }
    suite.file.stop_on_problems()
    models = {name: found[name] for name in suite.models}
    with shelf.stand_ins(models) as classifiers:
        work = outline(experiment, classifiers)
    suite.file.stop_on_problems()
    on_workers = cluster.take_on(models.values()) if cluster else {}
    context = RunContext(
        experiment.data, experiment.suite.seed, experiment.device, store, on_workers
    )
    plan = make_plan(experiment, models, work, context)
    for notice in plan.notices():
        logging.getLogger("harness").warning(notice.message)
    return plan


def _write(results: Results, suite: Suite) -> Results:
    results = to_store(results, suite)
    with staging(results.folder) as scratch:
        write_results(results, scratch)
        write_record(results, scratch)
        # Reports read what was stored, exactly as they will when written again.
        render(Results.open(scratch), suite.reports.values(), suite.registry, scratch)
        write_record(results, scratch)
        return publish(scratch, results.folder)
