"""`strongest` through an API, beside `square` and its own white-box figure.

python benchmarks/access.py [--samples N] [--queries N]
"""

import argparse
import tempfile

import harness
from common import data_entry, model_entry, show

# The searches were tuned on the first 50 images of each set, and the sample is a random one.
BUDGETS = {
    "mnist-certified": {"linf": 0.15, "l2": 1.5, "l1": 5, "l0": 5},
    "cifar10-resnet2b-robust": {"linf": 6 / 255, "l2": 0.5, "l1": 6, "l0": 3},
}
COLUMNS = [
    ("gradients", "strongest"),
    ("scores", "strongest"),
    ("scores", "square"),
    ("labels", "strongest"),
]


def robust_counts(name, samples, queries):
    threats = {
        f"{norm} {access}": {"norm": norm, "eps": eps, "access": access, "queries": limit}
        for norm, eps in BUDGETS[name].items()
        for access, limit in (("scores", queries), ("labels", queries), ("gradients", None))
    }
    suite = {"data": data_entry(name, samples) | {"select": "random"}}
    suite["models"] = {name: model_entry(name)}
    counts = {
        norm: {"model": name, "threat": f"{norm} {eps:.3g}"} for norm, eps in BUDGETS[name].items()
    }
    for access, attack in COLUMNS:
        own = {key: threat for key, threat in threats.items() if key.endswith(access)}
        with tempfile.TemporaryDirectory() as out:
            results = harness.run(
                suite | {"threats": own, "attacks": [attack]}, out=out, progress=False
            )
        for row in results.headline.itertuples():
            counts[row.norm][f"{access}: {attack}"] = round(samples * row.robust_accuracy)
    return list(counts.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=50)
    parser.add_argument("--queries", type=int, default=1000)
    given = parser.parse_args()
    rows = [row for name in BUDGETS for row in robust_counts(name, given.samples, given.queries)]
    show(f"Robust of {given.samples}, at {given.queries:,} queries", rows)
