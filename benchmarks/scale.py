"""Every feature at a small size and at ten times the usual size; workers; and tiny units.

python benchmarks/scale.py [features] [workers] [units] [--only FEATURE ...] [--sizes N ...]
                           [--no-peers] [--no-commands]

`features --sizes 50 --no-peers` is the small set. *Growth* is the time at the largest size over
that at the one before.
"""

import argparse
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch

import harness
from common import command, load, show, timed
from features import FEATURES
from harness.storage.cache import describe_cache
from made_up import ARRAYS, SIDE, write_checkpoints, write_data, write_models, write_suite

SIZES = (50, 500, 5000)
COMMANDS = ("cached run", "check", "report", "diff", "diff across changes", "cache", "evaluate")


def run_here(suite):
    results, seconds = timed(harness.run, suite, out=suite.with_name("out"), progress=False)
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


def time_feature(feature, folders, with_peer, commands_at):
    """Models are trained beforehand, and the first small run pays for imports and kernels."""

    def prepared(changes, count):
        if feature.one_in > 1:
            changes = changes | {"data": ARRAYS | {"samples": count // feature.one_in}}
        feature.prepare(suite := write_suite(folders[count], changes))
        return suite

    def peer(count):
        if callable(feature.peer):
            return "", timed(feature.peer, folders[count])[1]
        results, seconds = run_here(prepared(feature.peer, count))
        return answer(results), seconds

    row, smallest, largest = {"one image in": feature.one_in}, min(folders), max(folders)
    run_here(prepared(feature.changes, smallest))
    for count in folders:
        results, row[f"{count} API s"] = run_here(prepared(feature.changes, count))
        if count in commands_at:
            row[f"{count} CLI s"], row[f"{count} MB"] = run_command(
                prepared(feature.changes, count)
            )
    if with_peer and feature.peer:
        peer(smallest)
        row |= {
            "answer": "" if callable(feature.peer) else answer(results),
            "peer": feature.peer_name,
        }
        for count in dict.fromkeys((smallest, largest)):
            row["its answer"], row[f"{count} peer s"] = peer(count)
        row["times as fast"] = row[f"{largest} peer s"] / row[f"{largest} API s"]
    return row


def other_commands(folder, count):
    """Each as a Python call, and as the words of a command if it has one."""
    out, changed = folder / "out", folder / "changed"
    fewer = ARRAYS | {"samples": count // 2, "size": SIDE + 2, "classes": [4, 2, 1, 0]}
    harness.run(write_suite(folder, {"data": fewer}), out=changed, progress=False)
    run_here(suite := write_suite(folder, {}))
    models, images, labels = load(suite)
    evaluate = partial(harness.evaluate, models["m"].module, images, labels, out=folder / "other")
    calls = (
        (partial(run_here, suite), ["run", suite, "--out", out]),
        (partial(harness.check, suite), ["check", suite]),
        (partial(harness.report, out), ["report", out]),
        (partial(harness.diff, out, out), ["diff", out, out]),
        (partial(harness.diff, out, changed), ["diff", out, changed]),
        (describe_cache, ["cache"]),
        (partial(evaluate, eps=0.016, attacks=["fgsm"], progress=False), None),
    )
    return dict(zip(COMMANDS, calls, strict=True))


def features(scratch, only, sizes, with_peers, with_commands):
    folders = {count: scratch / str(count) for count in sorted(set(sizes))}
    for count, folder in folders.items():
        folder.mkdir()
        write_data(folder, count)
        write_models(folder)
        write_checkpoints(folder)
    commands_at = (min(sizes), max(sizes)) if with_commands else ()
    rows = {}
    for name in (each for each in only if each in FEATURES):
        print(name, file=sys.stderr, flush=True)
        rows[name] = time_feature(FEATURES[name], folders, with_peers, commands_at)
    chosen = [each for each in only if each in COMMANDS]
    for count, folder in folders.items() if chosen else ():
        calls = other_commands(folder, count)
        for name in chosen:
            row, (call, words) = rows.setdefault(name, {"one image in": 1}), calls[name]
            row[f"{count} API s"] = timed(call)[1]
            if words and count in commands_at:
                row[f"{count} CLI s"], row[f"{count} MB"] = command("-m", "harness", *words)
    for row in rows.values() if len(folders) > 1 else ():
        *_, before, last = (row[f"{count} API s"] for count in folders)
        row["growth"] = last / before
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
    names = [*FEATURES, *COMMANDS]
    parser.add_argument("--only", nargs="+", default=names, choices=names, metavar="FEATURE")
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES, help="Numbers of images.")
    parser.add_argument("--no-commands", action="store_true", help="Times the API alone.")
    parser.add_argument("--no-peers", action="store_true", help="They take most of the time.")
    arguments = parser.parse_args()
    if min(arguments.sizes) < SIZES[0]:
        parser.error(f"expected sizes from {SIZES[0]}")
    sides = {"with_peers": not arguments.no_peers, "with_commands": not arguments.no_commands}
    chosen = partial(features, only=arguments.only, sizes=arguments.sizes, **sides)
    parts = {"features": chosen, "workers": workers, "units": units}
    for part in arguments.parts or parts:
        with tempfile.TemporaryDirectory() as temporary:
            os.environ["HARNESS_CACHE"] = f"{temporary}/cache"
            parts[part](Path(temporary))
