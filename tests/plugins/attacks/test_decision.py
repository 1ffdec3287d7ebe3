"""`decision` against linear models, whose true robustness can be computed."""

from concurrent.futures import ThreadPoolExecutor

import joblib
import pytest
import torch
from attack_helpers import attacked, linear, linf_robust
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.neighbors import NearestCentroid
from torch import nn
from torch.nn import functional

import harness
from harness.search import NORMS, Classifier
from harness_attacks.decision.attack import decision
from harness_attacks.decision.noise import Noise
from harness_attacks.decision.queries import Queries
from harness_attacks.decision.rays import Rays, Space
from harness_attacks.decision.starts import Starts
from harness_attacks.square import square
from harness_attacks.strongest.attack import strongest
from toys import Through, boundary_distances, row, suite


class Elsewhere(nn.Module):
    """Runs a function in another thread, where nothing that intercepts torch can see it."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, images):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(self.function, images.detach()).result()


def one_hot(logits):
    return functional.one_hot(logits.argmax(1), logits.shape[1]).float()


def labels_only(model):
    return Through(model, after=one_hot)


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 4, 6)])
def test_it_finds_the_linf_optimum(shape):
    model, images, labels = linear(5, shape)
    expected = linf_robust(model, images, labels, 0.02)
    outcome = attacked(decision, labels_only(model), images, labels, 0.02)
    assert 5 < expected.sum() < len(images) - 5
    assert outcome.robust.equal(expected)
    assert outcome.codes == {"decisions"}


def test_it_comes_near_the_l2_optimum():
    model, images, labels = linear(5, contrast=0.5)
    distances = boundary_distances(model, images, "l2")
    eps = float(distances.median())
    outcome = attacked(decision, labels_only(model), images, labels, eps, "l2")
    assert not outcome.robust[distances < 0.97 * eps].any()
    assert outcome.robust[distances > eps].all()
    assert outcome.codes == {"rough-decisions"}


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_target_is_reached_where_a_white_box_search_reaches_it(norm):
    model, images, labels = linear(4, contrast=0.5, count=20)
    eps, targets = {"linf": 0.025, "l2": 0.15}[norm], (labels + 1) % 4
    white_box = attacked(strongest, model, images, labels, 0.95 * eps, norm, targets).robust
    robust = attacked(decision, labels_only(model), images, labels, eps, norm, targets).robust
    assert 3 < white_box.sum() < 17
    assert not robust[~white_box].any()


def test_one_image_starts_along_the_ray_of_another():
    """A linear model has one normal, so the lent ray meets the boundary at the exact distance."""
    model, images, labels = linear(2, contrast=0.5)
    own, distances = images[labels == 0], boundary_distances(model, images, "l2")[labels == 0]
    own, distances = own[distances.argsort(descending=True)[:4]], distances.topk(4).values
    task = harness.Task(
        Classifier.of(model, own), own, labels[labels == 0][:4], None, NORMS["l2"], 0.01
    )
    space, rows = Space(Queries(task, 1000)), torch.arange(4)
    starts, wanted = Starts(space, Noise(space), (images, labels)), torch.eye(3)[[1] * 4].bool()
    assert (starts.find(rows, wanted, insist=False).radii > 1.5 * distances).all()
    normal = (model[1].weight[1] - model[1].weight[0]).view_as(own[:1])
    assert starts.lend(Rays(rows[:1], normal / normal.norm(), distances[:1], wanted[:1])) == 1
    assert starts.find(rows, wanted, insist=False).radii.allclose(distances, rtol=0.06)


@pytest.mark.parametrize("rounds", [0, 2])
def test_spots_find_a_weakness_that_no_normal_shows(monkeypatch, rounds):
    """Faint changes to the top rows count for nothing, and the bottom rows alone need 1.2."""
    monkeypatch.setattr("harness_attacks.decision.attack.SPOT_ROUNDS", rounds)

    def decided(images):
        faint = images[:, 0, 8:].sum((1, 2)) / 128**0.5
        strong = 3 * (images[:, 0, :4].amax((1, 2)) - 0.35).relu()
        return torch.eye(2)[(faint + strong > 1.2) * 1]

    images, labels = torch.zeros(2, 1, 16, 16), torch.arange(2)
    images[1, :, 8:] = 1
    outcome = attacked(decision, Through(decided), images, labels, 1.0, "l2", queries=3000)
    assert outcome.robust.tolist() == [rounds == 0, True]


def test_rounding_in_front_does_not_stall_it():
    model, images, labels = linear(3)
    images = (images * 255).round() / 255
    labels, rounding = model(images).argmax(1), lambda x: (x * 255).round() / 255
    outcome = attacked(decision, Through(model, rounding, one_hot), images, labels, 5 / 255)
    assert outcome.robust.sum() <= linf_robust(model, images, labels, 5 / 255).sum() + 1


@pytest.mark.parametrize("queries", [1, 7, 60, 333, 1500])
@pytest.mark.parametrize(("norm", "noise"), [("linf", 0), ("l2", 0), ("linf", 0.02)])
def test_no_image_gets_more_than_its_queries(queries, norm, noise):
    model, images, labels = linear(3, count=6)
    module = Through(model, lambda x: x + noise * torch.randn_like(x), one_hot)
    classifier = Classifier.of(module, images)
    for count in (1, 6):
        part = images[:count], labels[:count]
        outcome = attacked(decision, classifier, *part, 0.03, norm, queries=queries)
        spent = outcome.notes["queries_per_image"]
        assert max(spent) <= queries
        assert sum(spent) + count == outcome.cost.forward  # The test's own verdict is one more.


def test_it_stops_at_a_success_and_gives_up_far_from_one():
    model, images, labels = linear(3, count=10)
    for eps, most in ((0.5, 100), (1e-5, 2000)):
        outcome = attacked(decision, labels_only(model), images, labels, eps)
        assert max(outcome.notes["queries_per_image"]) < most
        assert outcome.robust.equal(linf_robust(model, images, labels, eps))


def test_scores_make_no_difference():
    model, images, labels = linear(3, count=8)
    found = [
        attacked(decision, each, images, labels, 0.02, queries=500).proposed
        for each in (model, labels_only(model))
    ]
    assert found[0].equal(found[1])


def test_luck_does_not_end_the_search():
    """One answer in five is wrong whatever the image, so that lucky hits abound."""
    model, images, labels = linear(2, count=12)

    def lying(logits):
        return one_hot(logits * torch.where(torch.rand(len(logits), 1) < 0.2, -1, 1))

    outcome = attacked(decision, Through(model, after=lying), images, labels, 0.1, queries=3000)
    breakable = ~linf_robust(model, images, labels, 0.05)
    assert breakable.sum() >= 6
    assert (model(outcome.images).argmax(1) != labels)[breakable].all()
    assert outcome.codes == {"rough-decisions"}


def test_one_large_image_is_searched_in_cells():
    network, _, _ = linear(2, shape=(3, 7, 7))
    model = nn.Sequential(nn.AvgPool2d(32), network)
    _, small, labels = linear(2, shape=(3, 7, 7), contrast=0.5, count=1)
    eps = 2 * float(boundary_distances(network, small))
    image = functional.interpolate(small, 224)
    outcome = attacked(decision, labels_only(model), image, labels, eps, queries=1000)
    assert not outcome.robust.any()
    assert "too large" in outcome.notes["adaptations"][0]["why"]


def test_a_target_that_noise_never_meets_is_found_in_the_data():
    centres = torch.tensor([0.3, 0.5]).view(2, 1, 1, 1).repeat(1, 1, 8, 8)
    centres[1, :, ::2] = 0.1
    model = Through(
        nn.Flatten(),
        after=lambda x: torch.eye(2)[((x - centres[1].flatten()).norm(dim=1) < 0.3) * 1],
    )
    classifier, labels = Classifier.of(model, centres), torch.arange(2)
    for data, decided in ((None, 0), (harness.Data(harness.Split(centres, labels)), 1)):
        task = harness.Task(
            classifier, centres[:1], labels[:1], labels[1:], NORMS["l2"], 1.4, data=data
        )
        assert model(decision(task, queries=1000)).argmax() == decided
        assert ("no wanted class" in task.notes["adaptations"][0]["why"]) == (data is None)


@pytest.mark.parametrize("answer", [one_hot, lambda logits: (40 * logits).softmax(1).round()])
def test_strongest_searches_flat_answers_by_their_decisions(answer):
    model, images, labels = linear(2, count=20)
    hidden = Elsewhere(lambda batch: answer(model(batch)))
    outcome = attacked(strongest, hidden, images, labels, 0.02)
    assert outcome.robust.equal(linf_robust(model, images, labels, 0.02))
    assert outcome.notes["broken_by"]["decision"] == (~outcome.robust).sum() > 3
    assert "square" not in outcome.notes["broken_by"]


class OnlyPredicts(ClassifierMixin, BaseEstimator):
    def fit(self, rows, labels):
        self.inner_ = NearestCentroid().fit(rows, labels)
        self.classes_ = self.inner_.classes_
        return self

    def predict(self, rows):
        return self.inner_.predict(rows)


def test_a_scikit_learn_classifier_that_only_predicts(run, tmp_path):
    model, images, labels = linear(2, count=12)
    estimator = OnlyPredicts().fit(images.flatten(1).numpy(), labels.numpy())
    joblib.dump(estimator, tmp_path / "model.joblib")
    centroids = torch.tensor(estimator.inner_.centroids_).float()
    model[1].weight.copy_(centroids), model[1].bias.copy_(-centroids.square().sum(1) / 2)
    written = suite(["decision"], data=(images, labels), eps=0.075)
    written["models"] = {"m": {"use": "sklearn", "path": str(tmp_path / "model.joblib")}}
    truth = linf_robust(model, images, labels, 0.075).double().mean()
    assert 0 < row(run(written)).robust_accuracy == truth < 1


def test_square_sees_only_the_outputs():
    """Logits that torch computes on the way to a one-hot answer must be of no use to it."""
    model, images, labels = linear(3, count=8)
    found = [
        attacked(square, each, images, labels, 0.02, steps=40).proposed
        for each in (labels_only(model), Elsewhere(labels_only(model)))
    ]
    assert found[0].equal(found[1])
