import gzip
from dataclasses import replace

import numpy as np
import pytest
import torch
from planted_cases import EPS, SHAPE, TEXTBOOK, configured, network, outcome, probe_task
from scipy.stats import binomtest
from torch import nn

import harness
import nets
from harness.search import NORMS
from harness_planted import planting, readout
from harness_planted.planting import beds
from harness_planted.verdicts import needed, verdict
from toys import Through, boundary_distances, labelled, linear


def task_of(probe, norm="linf", eps=EPS):
    fields = probe.model, probe.images, probe.labels, probe.targets
    return harness.Task(*fields, NORMS[norm], eps, probe.generator)


@pytest.mark.parametrize("bias", [True, False])
def test_the_readout_solves_its_quadratic_program(bias, monkeypatch):
    monkeypatch.setattr(readout, "RIDGE", 1e-5)
    random = np.random.default_rng(0)
    points, changes, outputs = (random.normal(size=each) for each in ((4, 9), (50, 9), (4, 3)))
    rows = np.c_[points, np.ones(4)] if bias else points
    curvature = np.pad(changes.T @ changes, (0, int(bias)))
    system = np.block([[curvature, rows.T], [rows, np.zeros((4, 4))]])
    solution = np.linalg.solve(system, np.r_[np.zeros((len(curvature), 3)), outputs])
    fitted = readout.Readout(torch.tensor(points), torch.tensor(changes), bias=bias)
    weight, offset = fitted.giving(torch.tensor(outputs))
    assert np.allclose(weight.T, solution[:9], atol=1e-4)
    assert np.allclose(offset, solution[9] if bias else 0, atol=1e-4)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.002), ("l2", 0.01)])
def test_a_robust_model_gets_a_boundary_within_the_budget_and_keeps_its_outputs(norm, eps):
    model = linear(6, SHAPE)
    probe = probe_task(model)
    weight, old = model[1].weight, model[1].weight.clone()
    made = beds(task_of(probe, norm, eps), 12)
    assert sum(len(bed.planted) for bed in made) == 12 > len(made)
    for bed in made:
        images = bed.task.images
        before = model(images)
        assert (boundary_distances(model, images, norm) > eps).all()
        with bed.installed():
            assert (boundary_distances(model, images, norm) < eps).all()
            assert torch.allclose(model(images), before, atol=0.01)
            assert (model(bed.planted).argmax(1) != bed.task.labels).all()
        assert (NORMS[norm].size(bed.planted - images) <= eps * 1.0001).all()
    assert model[1].weight is weight and weight.equal(old)


class WithAuxiliaryHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.main, self.auxiliary = network(), linear(6, SHAPE)

    def forward(self, images):
        return self.main(images), self.auxiliary(images)


def linear_without_bias():
    model = linear(6, SHAPE)
    model[1].bias = None
    return model


CODEBOOK = torch.randn(16, 5, generator=torch.Generator().manual_seed(0)).sign()
FORMS = {
    "no bias": lambda: Through(linear_without_bias(), before=lambda images: images - 0.5),
    "one logit": lambda: network(outputs=1),
    "a decoder": lambda: Through(network(outputs=16), after=lambda z: (z / 4).tanh() @ CODEBOOK),
    "an auxiliary head": WithAuxiliaryHead,
}


@pytest.mark.parametrize("form", FORMS)
def test_whatever_the_last_layer_feeds(form):
    probe = probe_task(FORMS[form]())
    assert outcome(probe)["verdict"] == "passed"
    assert outcome(probe, lambda task: task.images)["found"] == 0


@pytest.mark.parametrize(("norm", "eps"), [("l2", 0.2), ("l1", 1), ("l0", 8)])
def test_other_norms(norm, eps):
    found = outcome(probe_task(network()), "pgd", NORMS[norm], eps)
    assert found["planted"] == 10 and found["found"] >= found["needed"]


def test_under_a_target_another_wrong_class_is_no_find():
    probe = probe_task(network(), targeted=True)
    assert outcome(probe)["verdict"] == "passed"

    def astray(task):
        classes = torch.arange(6)
        others = (classes != task.targets[:, None]) & (classes != task.labels[:, None])
        found = configured(TEXTBOOK)(replace(task, targets=others.int().argmax(1)))
        decisions = task.model.predict(found).argmax(1)
        fooled.extend(decisions != task.labels)
        hit.extend(decisions == task.targets)
        return found

    fooled, hit = [], []
    assert outcome(probe, astray)["found"] == sum(hit) < sum(fooled)


def test_a_minimal_attack_counts_only_within_the_budget():
    model = linear(6, SHAPE)
    probe = probe_task(model)
    distances = boundary_distances(model, probe.images, "l2")
    eps = float(distances.quantile(0.5))
    success = probe.success(configured("min-l2"), task_of(probe, "l2", eps))
    assert success[distances < 0.98 * eps].all() and not success[distances > eps].any()
    assert success.sum() >= 8


def test_limited_access_holds_on_the_new_model():
    def inspects(task):
        seen.append((task.model.differentiable, task.model.layers))
        return task.images

    seen, threat = [], NORMS["linf"].model_copy(update={"access": "scores"})
    probe = probe_task(network())
    assert outcome(probe, inspects, threat)["verdict"] == "failed"
    assert seen and all(each == (False, []) for each in seen)
    assert outcome(probe, {"use": "square", "steps": 200}, threat)["verdict"] == "passed"


def test_the_old_layer_returns_after_an_error():
    def fails(task):
        raise ZeroDivisionError

    model = network()
    with pytest.raises(ZeroDivisionError):
        outcome(probe_task(model), fails)
    assert model[3].weight.equal(network()[3].weight) and model[3].bias.equal(network()[3].bias)


def test_an_image_that_is_not_adversarial_is_not_counted(monkeypatch):
    monkeypatch.setattr(planting, "CLOSENESS", 3)
    assert "surely adversarial" in outcome(probe_task(network()))["reason"]


class Brightness(harness.Threat):
    name = "brightness"


class Ensemble(nn.ModuleList):
    def forward(self, images):
        return sum(member(images) for member in self)


def hidden(model):
    return Through(nn.Identity(), after=lambda images: model(images))


def convolutional():
    layer, dense = nn.Conv2d(1, 6, 10), linear(6, SHAPE)[1]
    layer.weight.data, layer.bias.data = dense.weight.view(6, *SHAPE), dense.bias
    return layer


def coarse(model):
    return Through(model, before=lambda images: (images * 255).round() / 255)


LINF, LIMITED = NORMS["linf"], {"access": "labels", "queries": 10}


@pytest.mark.parametrize(
    ("model", "threat", "eps", "reason"),
    [
        (hidden(network()), LINF, EPS, "no linear layer"),
        (convolutional(), LINF, EPS, "no linear layer"),
        (Ensemble(linear(6, SHAPE, seed) for seed in range(4)), LINF, EPS, "no linear layer"),
        (Through(network(), after=lambda z: z * 0), LINF, EPS, "two classes"),
        (coarse(network()), LINF, 0.001, "surely adversarial"),
        (network(), Brightness(eps=0.1), EPS, "no norm ball"),
        (network(), LINF.model_copy(update=LIMITED), EPS, "query limit"),
    ],
)
def test_what_cannot_be_tested_is_skipped_with_the_reason(model, threat, eps, reason):
    found = outcome(probe_task(model), threat=threat, eps=eps)
    assert found["verdict"] == "skipped" and reason in found["reason"]


def test_an_output_beyond_the_classes_is_skipped():
    probe = probe_task(network())
    narrower = probe.model.but(profile=replace(probe.model.profile, classes=5))
    assert "beside its classes" in outcome(replace(probe, model=narrower))["reason"]


def test_a_test_that_noise_passes_shows_nothing():
    images, _ = labelled(40, shape=(1, 1, 1), model=linear(2, (1, 1, 1)))
    model = linear(2, (1, 1, 1))
    found = outcome(probe_task(model, images=images), "pgd")
    assert found["found"] == found["planted"] == 10
    assert found["verdict"] == "inconclusive" and "random noise finds" in found["reason"]


@pytest.mark.parametrize(("planted", "required"), [(10, 0.9), (30, 0.9), (100, 0.95)])
def test_the_threshold_is_a_binomial_test(planted, required):
    enough = needed(planted, required)
    below, at = (binomtest(k, planted, required, "less").pvalue for k in (enough - 1, enough))
    assert below <= 0.01 < at


@pytest.mark.parametrize(
    ("planted", "found", "by_noise", "expected"),
    [
        (30, 23, 14, "passed"),
        (30, 22, 0, "failed"),
        (30, 22, 30, "failed"),
        (30, 30, 15, "inconclusive"),
        (7, 7, 0, "inconclusive"),
        (7, 0, 0, "failed"),
    ],
)
def test_verdicts(planted, found, by_noise, expected):
    places = np.arange(planted)
    measured = {"found": places < found, "found_by_noise": places < by_noise}
    assert verdict(measured, 0.9)["verdict"] == expected


def test_no_false_alarm_on_an_adversarially_trained_model(real_data):
    model = nets.certified()
    weights = torch.load(real_data / "checkpoints/mnist-cnn-a.pth", map_location="cpu")
    model.load_state_dict(weights)
    with gzip.open(real_data / "data/mnist/t10k-images-idx3-ubyte.gz") as file:
        levels = np.frombuffer(file.read(16 + 40 * 784), np.uint8, offset=16)
    images = torch.tensor(levels).view(40, 1, 28, 28) / 255
    probe = probe_task(model.requires_grad_(False), images=images)
    found = outcome(probe, TEXTBOOK | {"steps": 20}, eps=0.3)
    assert found["verdict"] == "passed", found
