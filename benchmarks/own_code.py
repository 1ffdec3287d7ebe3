"""Whole commands with our own code, and with a library put in its place.

    python benchmarks/own_code.py [CASE ...] [--rounds N]

Each command is a new process on one thread with an empty cache, and the two ways take turns.
Times are the median processor time, start-up included. Our code is worth keeping from 2× up.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import median


def pillow_jpeg():
    """A file for each grey image, by the quickest of Pillow's calls."""
    import numpy as np

    from harness_defenses import jpeg_codec

    def planes(images, quality):
        return np.stack([jpeg_codec._file(each[0], quality=quality) for each in images])[:, None]

    jpeg_codec._planes = planes


def torch_median():
    from harness_defenses import smoothing

    def filtered(images, *, size):
        padded = smoothing._mirrored(smoothing._mirrored(images, 2, size), 3, size)
        return padded.unfold(2, size, 1).unfold(3, size, 1).flatten(4).median(4).values

    smoothing._median = filtered


def matplotlib_charts():
    """It is handed finished shapes, so laying out axes and legends costs it nothing."""
    from harness_reports import page

    page.Sketch = type("NoSketch", (), {})


def scikit_learn_search():
    from sklearn.neighbors import NearestNeighbors

    from harness_susceptibility import survey

    def nearest_neighbours(points, count, threads):
        distances, indices = NearestNeighbors(n_neighbors=count).fit(points).kneighbors()
        return survey.Neighbours(indices, distances**2)

    survey.nearest_neighbours = nearest_neighbours


def scikit_learn_tsne():
    from sklearn.manifold import TSNE

    from harness_susceptibility import tsne

    @tsne.measure(size=10_000)
    def measured(survey, *, perplexity: float = 30, steps: int = 750):
        method = TSNE(perplexity=perplexity, max_iter=steps, random_state=0)
        embedding = method.fit_transform(survey.points.copy())
        return tsne.Distances(tsne.apart(survey.class_means(embedding)), embedding=embedding)

    tsne.tsne = measured


def cases():
    """The subcommand, its suite and the library, by name."""
    from common import data_entry, model_entry

    def defended(model, defense, eps, use="strongest", **options):
        return {
            "data": data_entry(model, 250),
            "models": {"defended": model_entry(model) | {"defenses": [defense]}},
            "threats": {"linf": {"norm": "linf", "eps": eps}},
            "attacks": {use: {"use": use, **options}},
        }

    def surveyed(measure):
        return {
            "data": data_entry("mnist"),
            "models": {"mlp": {"use": "mlp", "train": {"epochs": 5}}},
            "threats": {"linf": {"norm": "linf", "eps": [0.05, 0.1]}},
            "attacks": ["fgsm"],
            "analyses": {"susceptibility": {"measures": [measure]}},
        }

    def curves(budgets):
        return {
            "data": {"use": "digits", "samples": 250},
            "models": {f"mlp-{n}": {"use": "mlp", "train": {"epochs": n}} for n in (2, 5, 15)},
            "threats": {
                norm: {"norm": norm, "eps": [most * (n + 1) / budgets for n in range(budgets)]}
                for norm, most in {"linf": 0.2, "l2": 1}.items()
            },
            "attacks": ["fgsm"],
        }

    mnist, cifar10 = "mnist-certified", "cifar10-resnet2b-robust"
    square = {"use": "square", "steps": 1000}
    return {
        "jpeg": ("run", defended(mnist, "jpeg", 0.1, **square), pillow_jpeg),
        "median-square": ("run", defended(mnist, "median", 0.1, **square), torch_median),
        "median-strongest": ("run", defended(cifar10, "median", "2/255"), torch_median),
        "charts-5": ("report", curves(5), matplotlib_charts),
        "charts-20": ("report", curves(20), matplotlib_charts),
        "hopping": ("run", surveyed("hopping"), scikit_learn_search),
        "tsne": ("run", surveyed("tsne"), scikit_learn_tsne),
    }


def processor_seconds(words, library=None):
    swap = f"import own_code; own_code.{library.__name__}()" if library else ""
    code = f"import sys; sys.path.append({str(Path(__file__).parent)!r})\n{swap}\n"
    code += "from harness.cli import app; app()"
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"HARNESS_CACHE": cache, "OMP_NUM_THREADS": "1"}
        done = subprocess.run(
            [sys.executable, "-c", code, *words], env=environment, capture_output=True, text=True
        )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def compare(subcommand, suite, library, rounds):
    import harness

    seconds, robust = defaultdict(list), {}
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "suite.yaml"), Path(folder, "out")
        file.write_text(json.dumps(suite))
        words = ["run", file, "--out", out, "--device", "cpu"]
        if subcommand == "report":
            processor_seconds(words)
            words = ["report", out]
        for _ in range(rounds):
            for who, swap in {"ours": None, "library": library}.items():
                seconds[who].append(processor_seconds(words, swap))
                worst = harness.Results.open(out).summary.query("attack == 'worst-case'")
                robust[f"robust, {who}"] = worst["robust_accuracy"].mean()
    ratios = [theirs / ours for ours, theirs in zip(*seconds.values(), strict=True)]
    return {
        **{f"{who} s": median(each) for who, each in seconds.items()},
        "ratio": median(ratios),
        "range": f"{min(ratios):.2f}–{max(ratios):.2f}",
        **robust,
    }


if __name__ == "__main__":
    from common import show

    known = cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(known))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.cases or known:
        show(name, [compare(*known[name], arguments.rounds)])
