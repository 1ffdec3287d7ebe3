"""The certificate `smoothing` beside the usual 100,000 draws and a Clopper-Pearson bound.

python benchmarks/smoothing.py [simulated] [digits] [mnist] [--sigma 0.25] [--samples 100]
"""

import argparse
from functools import partial

import numpy as np
import torch
from scipy.stats import beta, norm

from common import data_entry, load, show
from harness import Task
from harness.search import NORMS, decide
from harness_smoothing.certificate import smoothing
from harness_smoothing.sequential import looks, passes

ALPHA, DRAWS = 0.001, 100_000
# In units of sigma.
RADII = np.arange(0, 4, 0.5)
# The mean and deviation of the images' true radii, from a weak model to a very robust one.
POPULATIONS = [(1.5, 2.0), (2.0, 1.0), (3.0, 1.0), (4.0, 1.5)]
SIMULATED_IMAGES = 40_000
# In how many random orders a real image's draws are replayed.
ORDERS = 50


def usual_radii(right):
    """Cohen et al.'s CERTIFY, which is told the class here and so never chooses a wrong one."""
    return norm.ppf(np.nan_to_num(beta.ppf(ALPHA, right, DRAWS - right + 1)))


def compare(title, right, decided):
    """`decided(radius)` gives the images that are proved, and the draws that took."""
    rows, usual = [], usual_radii(right)
    for radius in RADII:
        proved, draws = decided(radius)
        ours, theirs = 100 * proved.numpy().mean(), 100 * (usual > radius).mean()
        row = {"radius/sigma": radius, "certified": ours, "usual": theirs, "loss": theirs - ours}
        rows.append(row | {"draws": round(draws / len(right))})
    show(title, rows)
    losses, draws = (np.array([row[name] for row in rows]) for name in ("loss", "draws"))
    print(
        f"Points lost: {losses.mean():.2f} on average, {losses.max():.2f} at most. "
        f"Draws for each image and radius: {draws.mean():,.0f}, or 1/{DRAWS / draws.mean():.1f}."
    )


def simulated(all_errors, radius):
    """Each image's draws are the first of the very 100,000 that the usual bound counts."""
    generator, errors = np.random.default_rng(1), all_errors.copy()
    left, total = np.full(len(errors), DRAWS), 0

    def count_errors(rows, draws):
        nonlocal total
        rows = rows.numpy()
        found = generator.hypergeometric(errors[rows], left[rows] - errors[rows], draws)
        errors[rows] -= found
        left[rows] -= draws
        total += len(rows) * draws
        return torch.from_numpy(found)

    plan = looks(norm.sf(radius), ALPHA, DRAWS)
    return passes(count_errors, torch.arange(len(errors)), plan), total


def on_simulated_images():
    for mean, deviation in POPULATIONS:
        radii = norm.ppf((np.arange(SIMULATED_IMAGES) + 0.5) / SIMULATED_IMAGES, mean, deviation)
        errors = np.random.default_rng(0).binomial(DRAWS, norm.sf(radii))
        title = f"True radii of {mean} ± {deviation} sigma"
        compare(title, DRAWS - errors, partial(simulated, errors))


def on_a_model(name, sigma, samples):
    data = (
        {"use": "digits", "samples": 4 * samples} if name == "digits" else data_entry(name, samples)
    )
    entry = {
        "use": "mlp",
        "hidden": 64,
        "train": {"epochs": 40 if name == "digits" else 3, "noise": sigma},
        "defenses": [{"use": "smoothing", "sigma": sigma, "clip": True}],
    }
    suite = {"data": data, "models": {"m": entry}, "threats": {"l2": {"norm": "l2", "eps": 1}}}
    models, images, labels = load(suite)
    model, generator = models["m"], torch.Generator(images.device).manual_seed(0)

    def right_draws(image, label):
        copies = image.repeat(500, 1, 1, 1)
        draws = (model.module.noisy(copies, generator) for _ in range(DRAWS // len(copies)))
        return int(sum((decide(model.undefended.predict(each)) == label).sum() for each in draws))

    def decided(radius):
        model.cost.forward = 0
        task = Task(model, images, labels, None, NORMS["l2"], radius * sigma, generator)
        return smoothing(task, alpha=ALPHA, max_draws=DRAWS).proved.cpu(), model.cost.forward

    right = np.array([*map(right_draws, images, labels)])
    title = f"{len(images)} images of {name}, sigma {sigma}"
    compare(f"{title}, on new draws", right, decided)
    # On new draws the usual bound differs from itself, by several images.
    right = right.repeat(ORDERS)
    compare(f"{title}, on the usual bound's draws", right, partial(simulated, DRAWS - right))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["simulated", "digits"])
    parser.add_argument("--sigma", type=float, default=0.25)
    parser.add_argument("--samples", type=int, default=100, help="four times as many digits")
    arguments = parser.parse_args()
    for case in arguments.cases:
        if case == "simulated":
            on_simulated_images()
        else:
            on_a_model(case, arguments.sigma, arguments.samples)
