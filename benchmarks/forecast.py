"""The range that `harness check` gives, beside the time that the run's units then take.

    python benchmarks/forecast.py [small] [long] [large] [CASE ...]

`small` is the default. The cases of `long` are long enough for a pilot. `large` needs the extras
`timm` and `huggingface`, and downloads ResNet-50 and ViT-Base. No case uses the cache.
"""

import os
import sys
import tempfile
import time
from unittest import mock

import harness
from common import data_entry, model_entry, photographs, show
from harness import runner
from harness.models.subject import Subject

SMOOTHED = {"defenses": [{"use": "smoothing", "sigma": 0.25}]}
RESNET50 = {"use": "timm", "name": "resnet50.a1_in1k"}
VIT = {"use": "huggingface", "name": "google/vit-base-patch16-224"}


def linf(eps, **more):
    return {"norm": "linf", "eps": eps, **more}


def l2(eps, **more):
    return {"norm": "l2", "eps": eps, **more}


def case(model, samples, threat, attack, options=None, **entry):
    if isinstance(model, str):
        data, model = data_entry(model, samples), model_entry(model)
    else:
        data = photographs(samples)
    block = "certificates" if attack in ("bounds", "smoothing") else "attacks"
    suite = {"data": data, "models": {"m": model | entry}, "threats": {"t": threat}}
    return suite | {"attacks": ["fgsm"]} | {block: {attack: options or {}}}


def trained(model, attack):
    return {
        "data": {"use": "digits"},
        "models": {"m": model},
        "threats": {"t": linf(0.1)},
        "attacks": [attack],
    }


def cases():
    small, robust = "mnist-cnn-a", "cifar10-resnet2b-robust"
    short = {"rounds": 3, "steps": 100}
    scores, labels = ({"access": each, "queries": 500} for each in ("scores", "labels"))
    return {
        "small": {
            "fgsm": case("cifar10-resnet20", 100, linf([2 / 255, 8 / 255]), "fgsm"),
            "pgd-fragile": case("cifar10-resnet20", 64, linf(8 / 255), "pgd"),
            "pgd-robust": case("mnist-certified", 300, linf(0.1), "pgd"),
            "strongest": case(robust, 24, linf(2 / 255), "strongest"),
            "strongest-l1": case("mnist-certified", 24, {"norm": "l1", "eps": 4}, "strongest"),
            "strongest-scores": case(small, 32, l2(1, **scores), "strongest"),
            "patch": case(robust, 24, {"use": "patch", "eps": 2}, "strongest"),
            "spatial": case(small, 32, {"use": "spatial", "eps": 10, "shift": 1}, "strongest"),
            "cw": case(small, 16, l2(2), "cw", short),
            "ecoc-bit": case(small, 8, l2(2), "ecoc-bit", short),
            "lots": case(small, 16, l2(2, target="next"), "lots", {"steps": 300}),
            "min-l2": case(robust, 16, l2(0.5), "min-l2"),
            "square": case(small, 32, linf(0.3, **scores), "square"),
            "decision": case(small, 16, linf(0.3, **labels), "decision"),
            "random": case(small, 8, l2(1), "pgd", {"steps": 5}, **SMOOTHED),
            "bounds": case("mnist-certified", 32, linf(0.1), "bounds"),
            "smoothing": case(small, 8, l2(0.3), "smoothing", {"max_draws": 5000}, **SMOOTHED),
            "training": trained({"use": "cnn", "train": {"epochs": 3}}, "pgd"),
        },
        "long": {
            "long-fragile": case("cifar10-resnet20", 256, linf(8 / 255), "strongest"),
            "long-robust": case("mnist-certified", 512, linf(0.1), "strongest"),
            "long-pgd": case("cifar10-resnet20-pgd", 96, linf(8 / 255), "pgd"),
            "long-square": case(robust, 128, linf(8 / 255), "square", {"steps": 2000}),
            "long-bounds": case(robust, 32, linf(1 / 255), "bounds"),
            "long-smoothing": case(small, 64, l2(0.5), "smoothing", **SMOOTHED),
        },
        "large": {
            "resnet50": case(RESNET50, 16, linf(4 / 255), "strongest"),
            "vit": case(VIT, 8, linf(4 / 255), "pgd", {"steps": 10}),
        },
    }


def clocked(owner, name, seconds):
    """Adds the time of each call to a list."""
    function = getattr(owner, name)

    def call(*arguments):
        start = time.perf_counter()
        try:
            return function(*arguments)
        finally:
            seconds.append(time.perf_counter() - start)

    return mock.patch.object(owner, name, call)


def compared(name, suite):
    estimating, training, evaluating = [], [], []
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch.dict(os.environ, HARNESS_CACHE=f"{scratch}/cache"),
        clocked(runner, "forecast", estimating),
        clocked(Subject, "train", training),
        clocked(runner, "execute", evaluating),
        mock.patch.object(runner, "render"),
    ):
        forecast = harness.check(suite, progress=False)
        harness.run(suite, out=f"{scratch}/out", progress=False)
    parts = [(name, forecast.seconds_range, sum(evaluating))]
    if forecast.untrained:
        parts.append((f"{name}: fit", forecast.training_seconds_range, sum(training)))
    for title, (low, high), seconds in parts:
        yield {
            "case": title,
            "low": low,
            "seconds": seconds,
            "high": high,
            "holds": low <= seconds <= high,
            "high / seconds": high / seconds,
            "pilot": forecast.measured,
            "to estimate": sum(estimating),
        }


def main(names):
    rows = [
        row
        for group, suites in cases().items()
        for name, suite in suites.items()
        if {group, name} & set(names)
        for row in compared(name, suite)
    ]
    held = sum(row["holds"] for row in rows)
    show(f"The range held the time in {held} of {len(rows)} cases", rows)


if __name__ == "__main__":
    main(sys.argv[1:] or ["small"])
