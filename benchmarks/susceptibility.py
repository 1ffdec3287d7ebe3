"""`hopping` and `tsne` against their peers, on MNIST's pixels.

    python benchmarks/susceptibility.py [hopping] [tsne] [--images N]

Our times are a whole measure's, from reading the images and predicting their classes to the class
distances. The peers are given the points. Each contender runs in a process of its own, whose
peak memory is read as Linux reports it.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import rel_entr
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors

from common import data_entry, data_folder, load, show, timed
from harness_data.mnist import mnist
from harness_susceptibility.api import Neighbours, Survey
from harness_susceptibility.hopping import hopping
from harness_susceptibility.prediction import Prediction
from harness_susceptibility.tsne import affinities, tsne

SUITE = {
    "data": data_entry("mnist", 8),
    "models": {"mlp": {"use": "mlp", "train": {"epochs": 5}}},
    "threats": {"linf": {"norm": "linf", "eps": 0.1}},
}


def mnist_survey(size):
    dataset = mnist(root=data_folder() / "data" / "mnist")
    return Survey(load(SUITE)[0]["mlp"], [dataset.train(), dataset.test()], size=size)


def our_hopping(survey):
    distances, seconds = timed(hopping, survey)
    return (survey.neighbours(9).indices, distances.matrix), seconds


def their_search(survey):
    search, points = NearestNeighbors(n_neighbors=9, n_jobs=-1), survey.points
    (distances, indices), seconds = timed(lambda: search.fit(points).kneighbors())
    survey.neighbours = lambda _: Neighbours(indices, distances**2)
    return (indices, hopping(survey).matrix), seconds


def our_tsne(survey):
    distances, seconds = timed(tsne, survey)
    return distances.embedding, seconds


def scikit_learn_tsne(survey):
    return timed(TSNE(n_jobs=-1, random_state=0).fit_transform, survey.points.copy())


def open_tsne(survey):
    import openTSNE

    embedding, seconds = timed(openTSNE.TSNE(n_jobs=-1, random_state=0).fit, survey.points.copy())
    return np.array(embedding), seconds


def measured(contender, size):
    found, seconds = contender(mnist_survey(size))
    # Not ru_maxrss, which a child inherits from its parent.
    status = Path("/proc/self/status").read_text().split()
    return found, {"seconds": seconds, "peak GB": int(status[status.index("VmHWM:") + 1]) * 1024e-9}


def apart(contender, size):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measured, contender, size).result()


def compare_hopping(size):
    contenders = {"hopping, whole": our_hopping, "scikit-learn, search alone": their_search}
    rows, graphs = [], []
    for name, contender in contenders.items():
        (graph, matrix), cost = apart(contender, size)
        rows.append({"": name, **cost, "ranking": str(Prediction.of(matrix).ranking)})
        graphs.append(np.sort(graph))
    show(f"Hopping on {size:,} images", rows)
    print("Images whose neighbours differ:", (graphs[0] != graphs[1]).any(1).sum())


def compare_tsne(size):
    survey = mnist_survey(size)
    near = survey.neighbours(10).indices
    similar = affinities(survey.neighbours(90), 30).tocoo()
    contenders = {"tsne": our_tsne, "scikit-learn": scikit_learn_tsne, "openTSNE": open_tsne}
    rows = []
    for name, contender in contenders.items():
        plane, cost = apart(contender, size)
        near_in_plane = NearestNeighbors(n_neighbors=10).fit(plane).kneighbors()[1]
        kept = (near[:, :, None] == near_in_plane[:, None]).any(2).mean()
        rows.append({"": name, **cost, "KL": divergence(similar, plane), "10 nearest kept": kept})
    show(f"t-SNE on {size:,} images", rows)


def divergence(similar, plane):
    """The exact Kullback–Leibler divergence, which t-SNE minimises."""
    blocks = np.array_split(plane, 20)
    total = sum((1 / (1 + cdist(block, plane, "sqeuclidean"))).sum() for block in blocks)
    closeness = 1 / (1 + np.square(plane[similar.row] - plane[similar.col]).sum(1))
    return rel_entr(similar.data, closeness / (total - len(plane))).sum()


if __name__ == "__main__":
    cases = {"hopping": (compare_hopping, 70_000), "tsne": (compare_tsne, 10_000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=" or ".join(cases))
    parser.add_argument("--images", type=int)
    arguments = parser.parse_args()
    for case in arguments.cases or cases:
        compare, size = cases[case]
        compare(arguments.images or size)
