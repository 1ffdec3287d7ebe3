"""Attacks on a classifier and its detector, at budgets that only just allow a success."""

import math
import pickle
from contextlib import ExitStack

import numpy as np
import pytest
import torch
from linear_detector import (
    BIASES,
    DIRECTION,
    EPS,
    IMAGES,
    LABELS,
    NET,
    THRESHOLD,
    WEIGHTS,
    least_budget,
    robust,
    score,
    under_the_threshold,
)
from scipy.ndimage import median_filter
from torch import nn

import harness
from harness.components.registry import Registry
from harness.execution.packing import packed
from harness.planning.experiment import open_experiment
from harness.search import decide, excess_of
from harness.suite.reading import load_suite
from harness.suite.written import SuiteFile
from harness_attacks.strongest.attack import strongest
from harness_rejection.orthogonal import orthogonal_pgd
from toys import CLASSES, Through, boundary_distances, labelled, linear, row, suite


class Score(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(DIRECTION.clone())
        self.dropout = nn.Dropout(0.5)

    def forward(self, images):
        return self.dropout(images.flatten(1) - 0.5) @ self.weight


def in_numpy(images):
    return (np.asarray(images).reshape(len(images), -1) - 0.5) @ DIRECTION.numpy()


# One and the same set of rejected images.
DISGUISES = {
    "module": (Score, THRESHOLD),
    "tiny": (lambda x: 1e-12 * score(x), 1e-12 * THRESHOLD),
    "huge": (lambda x: 1e9 * (30 * score(x)).exp(), 1e9 * math.exp(30 * THRESHOLD)),
    "yes or no": (lambda x: score(x) > THRESHOLD, 0),
    "no_grad": (torch.no_grad()(score), THRESHOLD),
}


def classifier(reject, model=NET, data=(IMAGES, LABELS), **keys):
    written = suite(model=model, data=data)
    written["models"]["m"] |= {"reject": reject, **keys}
    loaded = load_suite(SuiteFile(written), Registry())
    with ExitStack() as restore:
        models = open_experiment(loaded, torch.device("cpu")).classifiers(restore)
    loaded.file.stop_on_problems()
    models["m"].module.eval()
    return models["m"]


def task_on(model, rows, eps):
    generator = torch.Generator().manual_seed(0)
    return harness.Task(model, IMAGES[rows], LABELS[rows], eps=eps, generator=generator)


@pytest.fixture(scope="module")
def hardest():
    """The image for which the detector costs the attacker most, and the least budget for it."""
    places = (score(IMAGES) <= THRESHOLD).nonzero()[:, 0]
    budgets = torch.tensor([least_budget(IMAGES[each], LABELS[each]) for each in places])
    costs = budgets / boundary_distances(NET, IMAGES[places])
    assert costs.max() > 1.2
    return places[costs.argmax(), None], float(budgets[costs.argmax()])


@pytest.mark.parametrize("disguise", DISGUISES)
def test_strongest_needs_a_hundredth_more_than_the_least_budget(hardest, disguise):
    (detector, threshold), (rows, least) = DISGUISES[disguise], hardest
    task = task_on(classifier({"detector": detector, "threshold": threshold}), rows, 1.01 * least)
    found = strongest(task)
    assert NET(found).argmax(1) != task.labels and score(found) <= THRESHOLD


def test_a_detector_without_a_gradient_is_estimated(hardest):
    rows, least = hardest
    task = task_on(classifier({"detector": in_numpy, "threshold": THRESHOLD}), rows, 1.3 * least)
    found = strongest(task)
    assert NET(found).argmax(1) != task.labels and score(found) <= THRESHOLD
    assert "rough-gradient" in {each["code"] for each in task.notes["adaptations"]}


def test_strongest_crosses_the_boundary_where_the_confidence_is_lowest():
    two = linear(2)
    images, labels = labelled(30, model=two)
    logits, slope = two(images).detach(), (two[1].weight[0] - two[1].weight[1]).abs().sum().item()
    lead, needed, eps = logits.diff().abs()[:, 0], math.log(0.6 / 0.4), 0.03
    task = harness.Task(
        classifier({"confidence_below": 0.6}, two, (images, labels)), images, labels, eps=eps
    )
    task, lead = task[lead >= needed], lead[lead >= needed]
    breakable = eps * slope >= lead + needed
    assert 0 < breakable.sum() < (eps * slope > lead).sum()
    assert task[breakable].confirmed(strongest(task[breakable])).all()


@pytest.mark.parametrize("orthogonal", [True, False])
def test_orthogonal_pgd_takes_the_papers_steps(orthogonal):
    model, size = classifier({"detector": score, "threshold": -100}), 0.01
    tried = []
    model.network.register_forward_pre_hook(lambda _, inputs: tried.append(inputs[0].detach()))
    orthogonal_pgd(task_on(model, [0], 0.3), steps=8, step_size=size, orthogonal=orthogonal)
    pixels, label, turns = IMAGES[0].flatten().double().numpy(), int(LABELS[0]), set()
    for _ in range(8):
        logits = WEIGHTS @ pixels + BIASES
        fooling = (np.exp(logits) / np.exp(logits).sum() - np.eye(CLASSES)[label]) @ WEIGHTS
        turns.add(is_fooled := np.delete(logits, label).max() > logits[label] + 0.05)
        own, other = (fooling, -DIRECTION.numpy())[:: -1 if is_fooled else 1]
        pixels = pixels + size * np.sign(own - orthogonal * (own @ other) / (other @ other) * other)
    assert turns == {True, False}
    assert np.allclose(tried[-1].flatten(), pixels, atol=1e-6)


def test_feature_squeezing_is_the_largest_l1_distance_between_probabilities():
    squeezed = (IMAGES * 7).round() / 7, torch.tensor(median_filter(IMAGES, (1, 1, 2, 2)))
    plain = NET(IMAGES).softmax(1)
    scores = torch.maximum(*((NET(each).softmax(1) - plain).abs().sum(1) for each in squeezed))
    threshold = scores.quantile(0.5).item()
    model = classifier(
        {"detector": {"use": "feature-squeezing", "bits": 3}, "threshold": threshold}
    )
    assert (decide(model.predict(IMAGES)) == CLASSES).equal(scores > threshold)


def test_the_confidence_of_an_ecoc_model_is_the_papers_probability(tmp_path):
    words = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]])
    np.save(tmp_path / "words.npy", words)
    positive = (NET(IMAGES).tanh() @ torch.tensor(words).float().T).relu().detach()
    top = (positive.amax(1) / positive.sum(1)).nan_to_num(1 / CLASSES)
    keys = {"use": "ecoc-python", "codebook": str(tmp_path / "words.npy")}
    model = classifier({"confidence_below": 0.7}, **keys)
    assert (decide(model.predict(IMAGES)) == CLASSES).equal(top < 0.7)
    assert 0 < (top < 0.7).sum() < len(top)


def test_a_detector_may_ask_a_model_that_gives_only_labels_and_goes_to_a_worker():
    def flips(images, model):
        return (model(images).argmax(1) != model(images.flip(3)).argmax(1)).float()

    model = classifier({"detector": flips, "threshold": 0.5}, Through(after=lambda z: z.argmax(1)))
    outputs = pickle.loads(packed(model)).predict(IMAGES)
    assert (excess_of(outputs) > 0).equal(NET(IMAGES.flip(3)).argmax(1) != LABELS)


def test_a_random_detector_rejects_a_share_of_the_draws(run, monkeypatch):
    monkeypatch.setattr("harness_attacks.strongest.attack._run_until_settled", lambda *_: 0)

    def noisy(images):
        return score(images) + 100 * (torch.rand(len(images)) < 0.2)

    written = suite(["strongest"], data=(IMAGES, LABELS), eps=EPS)
    written["models"]["m"]["reject"] = {"detector": noisy, "threshold": THRESHOLD}
    results = run(written)
    assert row(results).clean_rejected == pytest.approx(0.3 + 0.7 * 0.2, abs=0.04)
    left = results.samples.query("attack == 'worst-case'")["robust"].to_numpy()
    assert ((left > 0.5) == robust(under_the_threshold)).mean() >= 0.9
