"""Run by test_devices.py in a process of their own, which the mock device changes for good.

benchmarks/gpu.py runs them on a real device.
"""

from functools import partial

import numpy as np
import pytest
import torch
from tested_device import DEVICE, NAME, counting_waits
from torch import nn

import harness
from harness.components.registry import Registry
from toys import Through, labelled, linear, plugin, shorten_searches, suite

SOLVER = {"rounds": 1, "steps": 10, "initial_weight": 10, "step_size": 0.1}
L2 = {"norm": "l2"}


@pytest.fixture
def on_cpu(run):
    return partial(run, device="cpu")


@pytest.fixture
def on_gpu(run, monkeypatch):
    def run_there(*arguments, **keywords):
        with monkeypatch.context() as patch:
            if not NAME:
                patch.setattr("harness.runner.choose_device", lambda name: DEVICE)
                patch.setattr(torch.accelerator, "synchronize", lambda device: None)
            results = run(*arguments, device=NAME, fresh=True, **keywords)
        assert results.record["failures"] == []
        return results

    return run_there


@pytest.mark.skipif(DEVICE.type == "cpu", reason="the CPU refuses neither")
def test_the_mock_is_as_strict_as_a_gpu(on_cpu, on_gpu):
    careless = plugin(
        mixes=lambda task: task.images + torch.zeros(task.images.shape),
        converts=lambda task: task.images.numpy(),
    )
    for name in ("mixes", "converts"):
        assert on_cpu(suite([name]), plugins=careless).exit_status == 0
        with pytest.raises(AssertionError):
            on_gpu(suite([name]), plugins=careless)


def test_attacks_leave_what_they_leave_on_the_cpu(on_cpu, on_gpu, monkeypatch):
    shorten_searches(monkeypatch, 8)
    attacks = dict.fromkeys(("fgsm", "art.fgsm", "torchattacks.fgsm", "strongest"))
    attacks |= {"art.pgd": {"max_iter": 8}, "pgd": {"steps": 8}, "torchattacks.pgd": None}
    model = linear()
    here, there = (each(suite(attacks, model, labelled(20, 2))) for each in (on_cpu, on_gpu))
    assert 0 < here.headline.robust_accuracy.item() < 0.9
    assert there.samples.robust.equals(here.samples.robust)
    assert all(each.is_cpu and each.requires_grad for each in model.parameters())


def test_bounds_prove_what_they_prove_on_the_cpu(monkeypatch):
    shorten_searches(monkeypatch, 1)
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 8), nn.Tanh()
    module, images = nn.Sequential(*layers, nn.Linear(8, 2, bias=False)), labelled(1)[0]
    bounds, proved = Registry().find("certificates", "bounds").load(), []
    for device in ("cpu", DEVICE):
        model = harness.search.Classifier.of(module.to(device), images := images.to(device))
        labels, ball = model.predict(images).argmax(1), harness.search.NORMS["l2"]
        task = harness.Task(model, images, labels, None, ball, 0.4)
        proved.append(bounds(task, effort=0.002).proved.tolist())
    assert proved == [[True], [True]]  # By branch and bound.


def test_smoothing_votes_and_proves():
    defense, certificate = (
        Registry().find(kind, "smoothing").load() for kind in ("defenses", "certificates")
    )
    images, labels = (each.to(DEVICE) for each in labelled(4, wrong=1))
    module = defense(linear().to(DEVICE), sigma=1e-3, votes=2)
    model = harness.search.Classifier(module, device=DEVICE)
    generator = torch.Generator(DEVICE)
    task = harness.Task(model, images, labels, None, harness.search.NORMS["l2"], 1e-5, generator)
    for right in (module(images).argmax(1) == labels, certificate(task, max_draws=24).proved):
        assert right.tolist() == [False, True, True, True]


@pytest.mark.parametrize(("norm", "eps"), [("l1", 0.5), ("l0", 1)])
def test_sparse_attacks_leave_what_they_leave_on_the_cpu(on_cpu, on_gpu, monkeypatch, norm, eps):
    shorten_searches(monkeypatch, 2)
    attacks = {"strongest": None, "pgd": {"steps": 8}, "square": {"steps": 3}}
    model = linear(2)
    model[1].bias.data[0] += 1.5
    written = suite(attacks, model, labelled(12, model=model), eps, {"norm": norm})
    here, there = (each(written).headline.robust_accuracy.item() for each in (on_cpu, on_gpu))
    assert 0 < here == there < 0.9


def test_the_searches_for_a_patch(on_gpu, monkeypatch):
    shorten_searches(monkeypatch, 5)
    attacks = {"strongest": None, "pgd": {"steps": 2}, "square": {"steps": 5}}
    model = linear(2)
    model[1].bias.data[0] += 3
    written = suite(attacks | {"decision": {"queries": 8}}, model, labelled(12, model=model))
    results = on_gpu(written | {"threats": {"t": {"use": "patch", "eps": 2}}})
    assert 0 < results.headline.robust_accuracy.item() < 1


@pytest.mark.parametrize("threat", [{}, L2])
def test_the_search_by_decisions(on_gpu, threat):
    model = Through(linear(), after=lambda logits: logits.argmax(1))
    written = suite({"decision": {"queries": 200}}, model, labelled(4), eps=0.05, threat=threat)
    assert on_gpu(written).headline.robust_accuracy.item() < 1


@pytest.mark.parametrize(("norm", "access"), [("l2", "scores"), ("l1", "labels")])
def test_searches_under_a_query_limit(on_gpu, norm, access):
    threat = {"norm": norm, "access": access, "queries": 30}
    written = suite(["strongest"], data=labelled(4), eps=3, threat=threat)
    assert on_gpu(written).headline.robust_accuracy.item() < 1


def test_poses_and_corruptions(on_cpu, on_gpu, imagecorruptions):
    attacks = {"strongest": None, "grid": {"angles": 2, "shifts": 2}}
    attacks |= {"art.spatial": {"num_rotations": 2, "num_translations": 1}}
    threat = {"use": "spatial", "eps": 4, "shift": 0.1}
    written = suite(attacks, data=labelled(6), analyses={"corruptions": {"only": ["contrast"]}})
    written["threats"] = {"t": threat, "few": threat | {"access": "scores", "queries": 20}}
    here, there = (each(written) for each in (on_cpu, on_gpu))
    assert 0 < there.headline.robust_accuracy.min() < 1
    assert there.samples.robust.equals(here.samples.robust)
    assert there["corruptions"].equals(here["corruptions"])


def test_planted_images(on_gpu):
    written = suite(["fgsm"], data=labelled(12), analyses={"planted": {"images": 10}})
    assert on_gpu(written)["planted"].found.item() > 5


@pytest.mark.parametrize(
    "reject",
    [
        {"confidence_below": 0.3},
        {"detector": {"use": "feature-squeezing", "bits": 7}, "threshold": 1},
        {"detector": lambda images: np.asarray(images).mean((1, 2, 3)), "threshold": 0.6},
    ],
)
def test_models_that_reject(on_gpu, monkeypatch, reject):
    shorten_searches(monkeypatch, 2)
    written = suite(["strongest", "orthogonal-pgd"], data=labelled(4), eps=0.1)
    written["models"]["m"]["reject"] = reject
    assert on_gpu(written).headline.success_rate.item() > 0


class WithConstants(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.scale = linear(), torch.ones(4)

    def forward(self, images):
        return self.inner(images) * self.scale + torch.zeros(4, device=images.device)


def test_a_program_that_was_exported_on_the_cpu(on_cpu, on_gpu, tmp_path):
    images, labels = labelled(8)
    torch.export.save(torch.export.export(WithConstants(), (images,)), tmp_path / "model.pt2")
    written = suite(["fgsm"], data=(images, labels))
    written["models"] = {"m": {"use": "torch-export", "path": str(tmp_path / "model.pt2")}}
    assert on_gpu(written).samples.prediction.equals(on_cpu(written).samples.prediction)


def test_training_defenses_minimal_attacks_and_analyses(on_gpu, tmp_path):
    images, labels = labelled(64, shape=(1, 8, 8), model=linear(3, (1, 8, 8)))
    images = (images + (labels - 1).view(-1, 1, 1, 1) / 3).clamp(0, 1)
    arrays = {"x_train": images[8:], "y_train": labels[8:]}
    np.savez(tmp_path / "data.npz", x_test=images[:8], y_test=labels[:8], **arrays)
    train = {"epochs": 8, "batch_size": 32, "learning_rate": 0.02}
    adversarial = {"epochs": 1, "adversarial": {"eps": 0.1, "steps": 1, "method": "trades"}}
    defenses = ["jpeg", "median", "gaussian-blur", "bit-depth"]
    data = {"use": "npz", "path": str(tmp_path / "data.npz")}
    threats = {"t": L2 | {"eps": 5, "target": "next"}}
    results = on_gpu(
        {
            "data": data,
            "models": {
                "ecoc": {"use": "ecoc", "bits": 4, "width": 0.5, "train": train},
                "defended": {"from": "ecoc", "defenses": defenses},
            },
            "threats": threats,
            "attacks": {"cw": SOLVER, "ecoc-bit": SOLVER, "min-l2": {"steps": 5}}
            | {"lots": {"steps": 9, "step_size": 0.1}, "square": {"steps": 3}},
            "analyses": {"ecoc": None, "transfer": None, "susceptibility": {"size": 30}},
        }
    )
    assert results.headline.success_rate.iloc[0] > 0.5
    noisy = {"use": "mlp", "train": adversarial, "defenses": ["noise", "resize-pad"]}
    results = on_gpu(
        {"data": data, "models": {"m": noisy}, "threats": threats, "attacks": ["fgsm"]}
    )
    assert results.record["models"]["m"]["random"]


@pytest.mark.parametrize(
    ("attack", "options"),
    [
        ("pgd", {"steps": 80, "stop_early": False}),
        ("square", {"steps": 80}),
        ("strongest", {}),
        ("cw", {"rounds": 1, "steps": 100, "stop_early": False}),
        ("ecoc-bit", {"rounds": 1, "steps": 100, "stop_early": False}),
        ("lots", {"steps": 80, "step_size": 1e-5}),
        ("min-l2", {"steps": 200}),
    ],
)
def test_most_steps_do_not_wait_for_the_device(attack, options):
    images, labels = labelled(40)
    data = harness.Data(harness.Split(images, labels), attacked=(0, 1, 2, 3))
    images, labels = (each[:4].to(DEVICE) for each in (images, labels))
    module, waits_so_far = linear().to(DEVICE).requires_grad_(False), []
    model = harness.search.Classifier.of(module, images)
    task = harness.Task(
        model, images, labels, (labels + 1) % 4, harness.search.NORMS["l2"], 0.01, data=data
    )
    with counting_waits() as waits:
        module.register_forward_hook(lambda *_: waits_so_far.append(waits()))
        Registry().find("attacks", attack).load()(task, **options)
    waited = np.diff(waits_so_far) > 0
    assert len(waited) > 70 and 0 < waited.mean() < 0.35
