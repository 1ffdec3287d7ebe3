"""Models whose answer for an image depends on more than that image, or that compute unusually."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

import harness
from toys import Through, boundary_distances, codes, labelled, linear, plugin, row, suite


def test_a_model_that_is_random_once_per_call_is_scored_image_by_image(run):
    """One call in ten turns the answers around, so that each image is right nine times in ten."""
    for draw in (random.random, np.random.rand, lambda: torch.rand(()).item()):
        model = Through(after=lambda z, draw=draw: -z if draw() < 0.1 else z)
        results = run(suite({}, model, labelled(100)))
        assert row(results).clean_accuracy == pytest.approx(0.9, abs=0.02)
        assert {"random-model", "batch-dependent"} <= codes(results)


def test_a_model_that_draws_for_each_image_keeps_its_batches(run):
    results = run(suite({}, Through(after=lambda z: z + torch.randn_like(z))))
    assert "batch-dependent" not in codes(results)


def test_a_draw_that_changes_nothing_is_no_randomness(run):
    assert "random-model" not in codes(
        run(suite({}, Through(after=lambda z: z + 0 * torch.rand(()))))
    )


@pytest.mark.parametrize(
    "step",
    [lambda x: x - x.mean() + 0.5, lambda x: x / x.max() * 0.65, lambda x: x * (1 + 0.1 * len(x))],
    ids=["mean", "maximum", "size"],
)
def test_a_model_that_depends_on_the_batch_is_judged_one_image_at_a_time(run, step):
    model, (images, _) = Through(before=step), labelled(24)
    labels = torch.cat([model(image) for image in images.split(1)]).argmax(1)
    results = run(suite(["fgsm"], model, (images, labels)))
    found = torch.tensor(results.adversarial_images(results.trials[0]))
    holds = torch.cat([model(image) for image in found.split(1)]).argmax(1) == labels
    assert (row(results).clean_accuracy, row(results).robust_accuracy) == (1, holds.double().mean())
    assert "batch-dependent" in codes(results)


def test_a_module_behind_a_function_runs_in_eval_mode_and_is_left_as_found(run):
    hidden = nn.Sequential(nn.Dropout(), linear())
    results = run(suite(["fgsm"], Through(nn.Identity(), after=lambda x: hidden(x))))
    assert row(results).clean_accuracy == 1
    assert hidden.training


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_model_that_casts_its_input(run, dtype):
    model = Through(linear().to(dtype), before=lambda x: x.to(dtype))
    images, labels = labelled(model=model)
    truth = (boundary_distances(linear(), images) > 0.02).double().mean().item()
    results = run(suite(["pgd", "strongest"], model, (images, labels)))
    assert row(results).robust_accuracy == pytest.approx(truth, abs=0.07)
    assert model.inner[1].weight.dtype == dtype


@pytest.mark.filterwarnings("ignore")
def test_a_dynamically_quantised_model(run):
    model = torch.ao.quantization.quantize_dynamic(copy.deepcopy(linear()))
    results = run(suite({"pgd": None, "square": {"steps": 30}}, model, labelled(12)))
    assert (row(results, "pgd").status, row(results, "square").status) == ("skipped", "ok")


@pytest.mark.parametrize("error", ["CUDA error: an illegal memory access", "CUDA out of memory"])
def test_a_backward_pass_that_fails_is_a_failure(run, error):
    class Failing(torch.autograd.Function):
        @staticmethod
        def forward(_, values):
            return values.clone()

        @staticmethod
        def backward(_, gradient):
            raise RuntimeError(error)

    results = run(suite(["pgd", "strongest"], Through(after=Failing.apply), labelled(8)))
    assert set(results.summary["status"]) == {"failed"}
    assert error in row(results, "strongest").reason
    assert results.exit_status == 3


def test_a_random_models_worst_case_is_no_higher_than_its_best_attack(run):
    """The weaker attacks stop a little short, so that few draws cannot tell them from the best."""
    model = Through(after=lambda z: z + 0.3 * torch.randn_like(z))

    def part_way(task, *, share: float):
        images = task.images.clone().requires_grad_()
        lead = harness.margin(linear()(images), task.labels, targeted=False)
        return task.images + share * task.eps * torch.autograd.grad(lead.sum(), images)[0].sign()

    attacks = {"part": {"use": "part", "grid": {"share": [0.8, 0.85, 0.9, 0.95, 1.0]}}}
    written = suite(attacks, model, labelled(256), eps=[0.02, 0.03, 0.04])
    rows = run(written, plugins=plugin(part=part_way)).summary
    is_worst = rows["attack"] == "worst-case"
    best = rows[~is_worst].groupby("eps")["robust_accuracy"].min().to_numpy()
    assert (rows.loc[is_worst, "robust_accuracy"].to_numpy() <= best + 0.001).all()
