"""Every feature at a small size and at ten times the usual size; workers; and tiny units.

python benchmarks/scale.py [features] [workers] [units] [--only FEATURE ...] [--no-peers]
"""

import argparse
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

import harness
from common import command, load, show, timed
from features import FEATURES
from harness.storage.cache import describe_cache
from made_up import write_data, write_models, write_suite

SMALL, USUAL, LARGE = 50, 500, 5000


def run_here(suite, fresh=True):
    out = suite.with_name("out")
    results, seconds = timed(harness.run, suite, out=out, fresh=fresh, progress=False)
    assert results.exit_status == 0, results.record["failures"]
    return results, seconds


def run_command(suite, *words):
    return command("-m", "harness", "run", suite, "--out", suite.with_name("out"), *words)


def answer(results):
    """What the attack achieved, to show that speed is not bought with it."""
    row = results.summary.iloc[0]
    if row.status != "ok":
        return ""
    return f"L2 {row.median_distance:.4f}" if row.norm == "l2" else f"{row.robust_accuracy:.2%}"


def time_feature(feature, folders, with_peer):
    """Models are trained beforehand, and the first small run pays for imports and kernels."""

    def ours(folder):
        if feature.trains:
            shutil.rmtree(harness.cache_folder() / "models", ignore_errors=True)
        return write_suite(folder, feature.changes)

    def peer(folder):
        if callable(feature.peer):
            return "", timed(feature.peer, folder)[1]
        results, seconds = run_here(write_suite(folder, feature.peer))
        return answer(results), seconds

    row = {}
    run_here(ours(folders[SMALL]))
    for count, folder in folders.items():
        results, row[f"{count} API s"] = run_here(ours(folder))
        if count != USUAL:
            row[f"{count} CLI s"], row[f"{count} MB"] = run_command(ours(folder), "--fresh")
    if with_peer and feature.peer:
        peer(folders[SMALL])
        row |= {
            "answer": "" if callable(feature.peer) else answer(results),
            "peer": feature.peer_name,
        }
        for count in (SMALL, LARGE):
            row["its answer"], row[f"{count} peer s"] = peer(folders[count])
        row["times as fast"] = row[f"{LARGE} peer s"] / row[f"{LARGE} API s"]
    return row


def other_commands(folder):
    """Each as a Python call, and as the words of a command if it has one."""
    suite, out = write_suite(folder, {}), folder / "out"
    run_here(suite)
    models, images, labels = load(suite)
    evaluate = partial(harness.evaluate, models["m"].module, images, labels, out=folder / "other")
    yield "cached run", partial(run_here, suite, fresh=False), ["run", suite, "--out", out]
    yield "check", partial(harness.check, suite), ["check", suite]
    yield "report", partial(harness.report, out), ["report", out]
    yield "diff", partial(harness.diff, out, out), ["diff", out, out]
    yield "cache", describe_cache, ["cache"]
    yield "evaluate", partial(evaluate, eps=0.016, attacks=["fgsm"], progress=False), None


def features(scratch, only=(), with_peers=True):
    folders = {count: scratch / str(count) for count in (SMALL, USUAL, LARGE)}
    for count, folder in folders.items():
        folder.mkdir()
        write_data(folder, count)
        write_models(folder)
    rows = {name: time_feature(FEATURES[name], folders, with_peers) for name in only or FEATURES}
    for count, folder in folders.items() if not only else ():
        for name, call, words in other_commands(folder):
            row = rows.setdefault(name, {})
            row[f"{count} API s"] = timed(call)[1]
            if words and count != USUAL:
                row[f"{count} CLI s"], row[f"{count} MB"] = command("-m", "harness", *words)
    for row in rows.values():
        row["growth"] = row[f"{LARGE} API s"] / row.pop(f"{USUAL} API s")
    show("Features", [{"feature": name} | row for name, row in rows.items()])


def workers(scratch):
    write_data(scratch, 4096)
    suite = write_suite(scratch, {"attacks": {"torchattacks.pgd": {"steps": 1000}}})
    run_command(suite, "--set", "attacks={}")
    rows, tables = [], []
    for count in (1, 2):
        os.environ["OMP_NUM_THREADS"] = str(count)
        seconds, _ = run_command(suite, "--fresh", f"--workers={count}")
        rows.append({"one-thread workers": count, "s": seconds})
        stored = harness.Results.open(scratch / "out").tables.values()
        tables.append([each.drop(columns="seconds", errors="ignore") for each in stored])
    del os.environ["OMP_NUM_THREADS"]
    same = all(one.equals(two) for one, two in zip(*tables, strict=True))
    rows[1] |= {"speed-up": rows[0]["s"] / rows[1]["s"], "same tables": same}
    show("Workers, whole command", rows)


def idle(task, *, number: int):
    return task.images


@harness.hookimpl
def harness_attacks():
    return {"idle": idle}


def units(scratch, attacks=100):
    """An attack that does nothing, at 100 budgets, on four images: all of the time is overhead."""
    images = torch.rand(4, 1, 4, 4, generator=torch.Generator().manual_seed(0))
    model = torch.nn.Flatten()
    suite = {
        "data": {"use": "python", "factory": lambda: (images, model(images).argmax(1))},
        "models": {"m": {"use": "python", "factory": lambda: model}},
        "threats": {"t": {"norm": "linf", "eps": {"from": 0.001, "to": 0.1, "step": 0.001}}},
        "attacks": {"idle": {"grid": {"number": list(range(attacks))}}},
    }
    rows = []
    for title, more in (
        ("computed", {}),
        ("cached", {}),
        ("on two workers", {"workers": 2, "fresh": True}),
    ):
        options = {"out": scratch / "out", "progress": False, "plugins": [sys.modules[__name__]]}
        results, seconds = timed(harness.run, suite, **options, **more)
        count = sum(results.record["units"].values())
        each = {"ms per unit": 1000 * seconds / count, "ms per attack": 10 * seconds / attacks}
        rows.append({"run": title, "units": count, "s": seconds, **each})
    show(f"{100 * attacks:,} tiny attacks, with their probes, tables and report", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="features, workers or units")
    parser.add_argument("--only", nargs="+", default=(), choices=FEATURES, metavar="FEATURE")
    parser.add_argument("--no-peers", action="store_true", help="They take most of the time.")
    arguments = parser.parse_args()
    chosen = partial(features, only=arguments.only, with_peers=not arguments.no_peers)
    parts = {"features": chosen, "workers": workers, "units": units}
    for part in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as temporary:
            os.environ["HARNESS_CACHE"] = f"{temporary}/cache"
            parts[part](Path(temporary))
