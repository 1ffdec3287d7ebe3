"""The three attacks as a suite runs them, and on other people's checkpoints."""

import pytest
import torch
from attack_helpers import attacked, linear, linf_robust

from common import data_entry, model_entry
from harness import InputError
from harness_libraries.autoattack import autoattack

SUITE = {
    "data": {"use": "digits", "samples": 40},
    "models": {"plain": {"use": "cnn", "width": 8, "train": {"epochs": 4}}},
    "threats": {"linf": {"norm": "linf", "eps": [0.25]}},
    "attacks": {"pgd": {"use": "pgd"}, "best": {"use": "strongest"}},
}


def test_gets_through_jpeg_where_pgd_does_not(run):
    models = SUITE["models"] | {"jpeg": {"from": "plain", "defenses": [{"use": "jpeg"}]}}
    results = run(SUITE | {"models": models})
    robust = results.summary.set_index(["model", "attack"]).robust_accuracy
    assert robust["jpeg", "pgd"] > 0.5
    assert robust["jpeg", "best"] == robust["plain", "best"] == 0
    (trial,) = (
        t for t in results.record["trials"] if (t["model"], t["attack"]) == ("jpeg", "best")
    )
    assert sum(trial["notes"][0]["broken_by"].values()) == len(trial["notes"][0]["stage_per_image"])


def test_effort_must_be_positive(run):
    with pytest.raises(InputError, match="effort"):
        run(SUITE | {"attacks": {"best": {"use": "strongest", "effort": 0}}})


def test_reaches_autoattacks_count_on_a_robust_checkpoint(run, real_data):
    """The reference leaves 267 of the first 500 images, and torchattacks' PGD-40 leaves 275."""
    name = "cifar10-resnet2b-robust"
    suite = {
        "data": data_entry(name, 500),
        "models": {name: model_entry(name)},
        "threats": {"linf": {"norm": "linf", "eps": ["2/255"]}},
        "attacks": {"best": {"use": "strongest"}},
    }
    assert round(run(suite).summary.robust_accuracy.iloc[0] * 500) == 267


@pytest.mark.parametrize("classes", [2, 3, 4])
def test_autoattack_runs_with_few_classes(classes, monkeypatch):
    pyautoattack = pytest.importorskip("pyautoattack")
    # Square's 5,000 queries are slow, and have nothing to do with the number of classes.
    monkeypatch.setattr(pyautoattack.square.SquareAttack, "perturb", lambda _, images, __: images)
    model, images, labels = linear(classes, count=16)
    outcome = attacked(autoattack, model, images, labels, 0.02)
    assert outcome.robust.equal(linf_robust(model, images, labels, 0.02))
    assert outcome.robust.any()
    assert ("apgd-t" in outcome.notes["attacks"]) == (classes == 4)


@pytest.mark.parametrize(
    ("norm", "name", "eps"), [("linf", "Linf", 0.2), ("l2", "L2", 1), ("l1", "L1", 6)]
)
def test_autoattack_gives_the_librarys_images(norm, name, eps):
    pyautoattack = pytest.importorskip("pyautoattack")
    model, images, labels = linear(10, count=8)
    seed = int(torch.randint(2**31, (), generator=torch.Generator().manual_seed(0)))
    direct = pyautoattack.AutoAttack(model, norm=name, eps=eps, seed=seed)
    expected = direct.run_standard_evaluation(images, labels)[0]
    outcome = attacked(autoattack, model, images, labels, eps, norm)
    assert not outcome.robust.any()
    torch.testing.assert_close(outcome.images, expected)


def test_autoattack_records_its_warnings_and_averages_over_a_random_model():
    pytest.importorskip("pyautoattack")
    model, images, labels = linear(10, count=4)
    model.register_forward_hook(lambda _, __, z: (z + 1e-3 * torch.randn_like(z)).softmax(1))
    notes = attacked(autoattack, model, images, labels, 0.3).notes
    assert notes["version"] == "rand"
    assert any("probability" in warning for warning in notes["warnings"])
