"""The analysis `planted` behind false defenses and on honestly robust models, with its cost.

python benchmarks/planted.py [masking | CHECKPOINT ...]
"""

import os
import sys
import tempfile
import time

import harness
from common import data_entry, data_folder, model_entry, show

BUDGETS = {
    "mnist-certified": 0.1,
    "mnist-cnn-a": 0.3,
    "mnist-trades": 0.3,
    "cifar10-resnet2b-robust": "2/255",
    "cifar10-resnet20-pgd": "8/255",
    "cifar10-resnet32-pgd": "8/255",
}
DEFAULT = ("masking", "mnist-certified", "mnist-cnn-a", "mnist-trades", "cifar10-resnet2b-robust")
SAMPLES = 64


def suite_for(name):
    if name == "masking":
        return name, {"data.root": str(data_folder() / "data" / "mnist")}
    return {
        "data": data_entry(name, SAMPLES),
        "models": {name: model_entry(name)},
        "threats": {"linf": {"norm": "linf", "eps": BUDGETS[name]}},
        "attacks": {"torchattacks.pgd": {"steps": 40}, "strongest": None},
        "analyses": ["planted"],
    }, {}


def measure(name):
    """Three runs on an empty cache pay for the training, the attacks and the analysis in turn."""
    suite, overrides = suite_for(name)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HARNESS_CACHE"] = f"{folder}/cache"
        options = {"out": f"{folder}/out", "progress": False}
        seconds = []
        for changes in ({"analyses": [], "attacks": ["fgsm"]}, {"analyses": []}, {}):
            start = time.process_time()
            results = harness.run(suite, overrides=overrides | changes, **options)
            seconds.append(time.process_time() - start)
        figures = results.summary[["model", "attack", "robust_accuracy"]]
        rows = results["planted"].drop(columns=["threat", "reason"]).merge(figures)
    show(f"{name}: {seconds[1]:.1f} s for the attacks, {seconds[2]:.1f} s for the analysis", rows)


if __name__ == "__main__":
    for each in sys.argv[1:] or DEFAULT:
        measure(each)
