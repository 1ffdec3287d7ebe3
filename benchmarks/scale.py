"""Every feature at a small size and at ten times the usual size; workers; and tiny units.

python benchmarks/scale.py [features] [workers] [units] [FEATURE ...]

The images are made here, 3×20×20 in seven classes, so nothing in the product is tuned to them.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import harness
from common import command, show, timed

SMALL, LARGE = 50, 5000
CLASSES, SIDE = 7, 20
LINF = {"t": {"norm": "linf", "eps": 0.015}}
L2 = {"t": {"norm": "l2", "eps": 0.8, "target": "random"}}
SOLVER = {"rounds": 2, "steps": 25, "initial_weight": 1}
BASE = {"use": "cnn", "width": 8, "train": {"epochs": 2}}
ECOC = {"m": {"use": "ecoc", "bits": 8, "width": 0.25, "train": {"epochs": 1}}}
DEFENSES = ("jpeg", "median")
EXPORTS = ["latex", "markdown", "junit", "figures", "npz", "png"]
# What each feature changes in a suite that runs fgsm on one model; and its peer's, if it has one.
FEATURES = {
    "fgsm, npz": ({}, {"attacks": ["torchattacks.fgsm"]}),
    "folder": ({"data": {"use": "folder", "path": "images"}}, None),
    "csv": ({"data": {"use": "csv", "path": "labels.csv"}}, None),
    "pgd": ({"attacks": ["pgd"]}, {"attacks": {"torchattacks.pgd": {"steps": 40}}}),
    "square": ({"attacks": {"square": {"steps": 100}}}, None),
    "strongest": ({"attacks": ["strongest"]}, None),
    "cw": ({"attacks": {"cw": SOLVER}, "threats": L2}, None),
    "ecoc-bit, lots, ecoc": (
        {
            "models": ECOC,
            "threats": L2,
            "attacks": {"ecoc-bit": SOLVER, "lots": {"steps": 25}},
            "analyses": ["ecoc"],
        },
        None,
    ),
    "min-l2": ({"attacks": ["min-l2"], "threats": L2}, None),
    "defenses, transfer": (
        {
            "models": {"m": BASE} | {d: {"from": "m", "defenses": [d]} for d in DEFENSES},
            "analyses": ["transfer"],
        },
        None,
    ),
    "susceptibility": (
        {"analyses": {"susceptibility": {"measures": ["hopping", "boundary"], "top_k": 2}}},
        None,
    ),
    "exports": ({"reports": EXPORTS}, None),
}


def write_data(folder, count):
    """`count` test images, and 2,000 to train on, as an NPZ file, a folder and a CSV file."""
    generator = np.random.default_rng(7)
    patterns = generator.normal(0, 0.04, (CLASSES, 5, 5, 3)).repeat(4, 1).repeat(4, 2)
    labels = generator.integers(CLASSES, size=2000 + count)
    noise = generator.normal(0, 0.15, (len(labels), SIDE, SIDE, 3))
    images = ((0.5 + patterns[labels] + noise).clip(0, 1) * 255).round().astype(np.uint8)
    train = {"x_train": images[:2000], "y_train": labels[:2000]}
    np.savez(folder / "data.npz", x_test=images[2000:], y_test=labels[2000:], **train)
    lines = ["path,label"]
    for place, (image, label) in enumerate(zip(images[2000:], labels[2000:], strict=True)):
        path = Path("images", str(label), f"{place}.png")
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / path)
        lines.append(f"{path},{label}")
    (folder / "labels.csv").write_text("\n".join(lines))


def write_suite(folder, changes):
    arrays = {"use": "npz", "path": "data.npz"}
    suite = {"data": arrays, "models": {"m": BASE}, "threats": LINF, "attacks": ["fgsm"]} | changes
    suite["data"] = suite["data"] | {"train": arrays}
    (folder / "suite.yaml").write_text(json.dumps(suite))
    return folder / "suite.yaml"


def run_here(suite):
    return timed(harness.run, suite, out=suite.with_name("out"), fresh=True, progress=False)


def run_command(suite, *words):
    return command(
        "-m", "harness", "run", suite, "--fresh", "--out", suite.with_name("out"), *words
    )


def features(scratch, only=()):
    """Models are trained beforehand. A peer runs through the same Python call."""
    rows, folders = [], {count: scratch / str(count) for count in (SMALL, LARGE)}
    for count, folder in folders.items():
        folder.mkdir()
        write_data(folder, count)
    for name, (changes, peer) in FEATURES.items():
        if only and name not in only:
            continue
        row = {"feature": name}
        run_here(write_suite(folders[SMALL], changes))
        for count, folder in folders.items():
            if peer:
                run_here(write_suite(folders[SMALL], peer))
                row[f"{count} peer s"] = run_here(write_suite(folder, peer))[1]
            suite = write_suite(folder, changes)
            results, row[f"{count} API s"] = run_here(suite)
            assert results.exit_status == 0, results.record["failures"]
            row[f"{count} CLI s"], row[f"{count} MB"] = run_command(suite)
        rows.append(row)
    for name, places in (("check", ["suite.yaml"]), ("report", ["out"]), ("diff", ["out", "out"])):
        row = {"feature": name}
        for count, folder in folders.items():
            paths = [folder / place for place in places]
            row[f"{count} API s"] = timed(getattr(harness, name), *paths)[1]
            row[f"{count} CLI s"], row[f"{count} MB"] = command("-m", "harness", name, *paths)
        rows.append(row)
    show("Features", rows)


def workers(scratch):
    write_data(scratch, 2048)
    suite = write_suite(scratch, {"attacks": {"torchattacks.pgd": {"steps": 1000}}})
    run_command(suite, "--set", "attacks={}")
    rows, tables = [], []
    for count in (1, 2):
        os.environ["OMP_NUM_THREADS"] = str(count)
        rows.append({"one-thread workers": count, "s": run_command(suite, f"--workers={count}")[0]})
        tables.append(harness.Results.open(scratch / "out").samples)
    del os.environ["OMP_NUM_THREADS"]
    rows[1] |= {"speed-up": rows[0]["s"] / rows[1]["s"], "same tables": tables[0].equals(tables[1])}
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
    for title in ("computed", "cached"):
        options = {"out": scratch / "out", "progress": False, "plugins": [sys.modules[__name__]]}
        results, seconds = timed(harness.run, suite, **options)
        count = results.record["units"][title]
        each = {"ms per unit": 1000 * seconds / count, "ms per attack": 10 * seconds / attacks}
        rows.append({"run": title, "units": count, "s": seconds, **each})
    show(f"{100 * attacks:,} tiny attacks, with their probes, tables and report", rows)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (features, workers, units)}
    chosen = [word for word in sys.argv[1:] if word in parts] or parts
    named = [word for word in sys.argv[1:] if word not in parts]
    for part in chosen:
        with tempfile.TemporaryDirectory() as temporary:
            os.environ["HARNESS_CACHE"] = f"{temporary}/cache"
            parts[part](Path(temporary), *[named] * (part == "features"))
