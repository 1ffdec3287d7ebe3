"""The native attacks against the closed form of a linear model."""

import pytest
import torch

from harness import Task
from harness.search import Classifier
from harness_attacks.pgd import pgd
from toys import Through, boundary_distances, labelled, linear, row, suite


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.015), ("l2", 0.08)])
@pytest.mark.parametrize("target", [None, "next"])
@pytest.mark.parametrize("attack", ["fgsm", "pgd"])
def test_two_classes_are_solved_exactly(run, attack, target, norm, eps):
    model = linear(2)
    data = labelled(200, model=model)
    results = run(suite([attack], model, data, eps, {"norm": norm, "target": target}))
    truth = boundary_distances(model, data[0], norm) > eps
    assert 0.2 < truth.double().mean() < 0.8
    assert results.samples["robust"][:200].tolist() == truth.tolist()


def test_fgsm_takes_one_gradient_for_every_eps(run):
    passes = []

    def count(outputs):
        if outputs.requires_grad:
            passes.append(len(outputs))
        return outputs

    def gradients(eps):
        passes.clear()
        run(suite(["fgsm"], Through(after=count), eps=eps), fresh=True)
        return sum(passes)

    assert gradients({"from": 0.01, "to": 0.2, "step": 0.01}) == gradients(0.01)


def test_finished_images_leave_the_batch(run):
    easy, settling = (row(run(suite(eps=eps)), "pgd") for eps in (0.3, 1e-5))
    assert (easy.robust_accuracy, settling.robust_accuracy) == (0, 1)
    assert easy.backward <= 3 * 60
    assert settling.backward <= 20 * 60


def test_a_saturated_margin_is_not_taken_for_settled(run):
    """The outputs do not move at all until the last steps, but the gradient leads the way."""
    flat = Through(linear(2), after=lambda z: (z == z.amax(1, True)).float() + (z - z.detach()))
    data = labelled(model=flat)
    slowly = {"pgd": {"step_size": 0.001, "random_start": False}}
    truth = (boundary_distances(linear(2), data[0]) > 0.04).double().mean()
    assert row(run(suite(slowly, flat, data, 0.04))).robust_accuracy == truth


def test_checking_rarely_as_on_a_gpu_finds_the_same(monkeypatch):
    images, labels = labelled(200)
    task = Task(Classifier.of(linear(), images), images, labels, eps=0.01)
    torch.manual_seed(0)
    often = task.confirmed(pgd(task, random_start=False))
    monkeypatch.setattr("harness.search.active_set.steps_between_checks", lambda device: 4)
    assert torch.equal(task.confirmed(pgd(task, random_start=False)), often)


def test_gradients_are_averaged_over_a_random_models_draws(run):
    """Noise multiplies the pixels, so a single draw's gradient points nearly anywhere."""
    noisy = Through(
        before=lambda x: x + 3 * (x - x.detach()) * torch.randn_like(x) + 1e-3 * torch.randn_like(x)
    )
    results = run(suite(["fgsm", "torchattacks.fgsm"], noisy, labelled(200)))
    assert (
        row(results, "fgsm").robust_accuracy
        < row(results, "torchattacks.fgsm").robust_accuracy - 0.1
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("fgsm", {}),
        ("pgd", {"steps": 5, "restarts": 2}),
        ("square", {"steps": 60}),
        ("strongest", {}),
        ("cw", {"steps": 30, "rounds": 3, "initial_weight": 1}),
        ("ecoc-bit", {"steps": 30, "rounds": 3, "initial_weight": 1}),
        ("lots", {"steps": 30}),
        ("min-l2", {"steps": 20}),
    ],
)
def test_our_attacks_keep_the_contract(attack_contract, name, options):
    attack_contract(name, **options)
