"""`strongest` and `square` against models whose true robustness can be computed."""

import pytest
import torch
from attack_helpers import attacked, linear, linf_robust
from scipy.optimize import linprog
from torch import nn

from harness_attacks.square import square
from harness_attacks.strongest.attack import strongest


@pytest.mark.parametrize("classes", [2, 3, 10, 1000])
def test_linf_matches_the_closed_form(classes):
    model, images, labels = linear(classes)
    eps = 0.002 if classes == 1000 else 0.02
    expected = linf_robust(model, images, labels, eps)
    assert 0 < expected.sum() < len(images)
    assert attacked(strongest, model, images, labels, eps).robust.equal(expected)


def l2_distances(model, images, labels):
    weights, outputs = model[1].weight, model(images)
    gaps = outputs.gather(1, labels[:, None]) - outputs
    return (gaps / (weights[labels, None] - weights).norm(dim=2)).nan_to_num(torch.inf).amin(1)


def test_l2_matches_the_closed_form():
    model, images, labels = linear(10, contrast=0.5)
    expected = l2_distances(model, images, labels) > 0.05
    assert 0 < expected.sum() < len(images)
    assert attacked(strongest, model, images, labels, 0.05, "l2").robust.equal(expected)


def test_targeted_matches_a_linear_program():
    model, images, labels = linear(5)
    targets, eps = (labels + 1) % 5, 0.07
    weights, biases = model[1].weight.double(), model[1].bias.double()

    def best_lead(image, target):
        others = torch.arange(5) != target
        rows = torch.cat([weights[others] - weights[target], torch.ones(4, 1)], 1)
        box = [(max(pixel - eps, 0), min(pixel + eps, 1)) for pixel in image.flatten().tolist()]
        goal, limits = [0] * len(box) + [-1], (biases[target] - biases[others]).numpy()
        return -linprog(goal, rows.numpy(), limits, bounds=[*box, (None, None)]).fun

    expected = torch.tensor([best_lead(*each) < 0 for each in zip(images, targets, strict=True)])
    assert 0 < expected.sum() < len(images)
    assert attacked(strongest, model, images, labels, eps, targets=targets).robust.equal(expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "form", ["eager", "in place", "scripted", "scripted in place", "exported in place"]
)
def test_sees_through_units_that_are_off_in_almost_all_of_the_budget(form):
    """Class 1 needs most pixels pushed the right way to within 1% of the budget's end."""
    signs = torch.randn(64, generator=torch.Generator().manual_seed(0)).sign()
    first, second = nn.Linear(64, 64), nn.Linear(64, 2)
    first.weight.data, first.bias.data = signs.diag(), -0.5 * signs - 0.297
    second.weight.data = torch.stack([torch.zeros(64), torch.ones(64)])
    second.bias.data = torch.tensor([0.003 * 60, 0])
    model = nn.Sequential(nn.Flatten(), first, nn.ReLU(inplace="in place" in form), second)
    images, labels = torch.full((4, 1, 8, 8), 0.5), torch.zeros(4, dtype=torch.long)
    if "scripted" in form:
        model = torch.jit.script(model)
    if "exported" in form:
        any_batch = ({0: torch.export.Dim("batch")},)
        model = torch.export.export(model, (images,), dynamic_shapes=any_batch).module()
        model.eval = lambda: model
    outcome = attacked(strongest, model, images, labels, 0.3)
    assert "surrogate-gradient" in outcome.codes
    assert not outcome.robust.any()
    assert "square" not in outcome.notes["stage_per_image"]


def test_one_image_and_images_that_are_not_square():
    model, images, labels = linear(10, shape=(1, 16, 32))
    for eps in 1e-5, 0.2:
        expected = linf_robust(model, images[:1], labels[:1], eps)
        assert expected.item() == (eps < 0.1)
        assert attacked(strongest, model, images[:1], labels[:1], eps).robust.equal(expected)


def test_broken_images_cost_nothing_more_and_effort_buys_search():
    model, images, labels = linear(10)
    easy = attacked(strongest, model, images, labels, 1.0)
    assert not easy.robust.any()
    assert easy.cost.backward < 5 * len(images)
    assert easy.notes["stage_per_image"] == ["scout"] * len(images)
    costs = [attacked(strongest, model, images, labels, 0.002, effort=n).cost for n in (1, 2)]
    assert costs[1].backward > 1.5 * costs[0].backward


def test_large_images_are_searched_in_parts(monkeypatch):
    monkeypatch.setattr("harness_attacks.strongest.attack.MOST_PIXELS", 64 * 12)
    model, images, labels = linear(10)
    expected = linf_robust(model, images, labels, 0.02)
    assert attacked(strongest, model, images, labels, 0.02).robust.equal(expected)


def test_square_finds_the_linf_optimum_without_a_gradient():
    model, images, labels = linear(2, shape=(3, 4, 6))
    expected = linf_robust(model, images, labels, 0.03)
    outcome = attacked(square, model, images, labels, 0.03, steps=1000)
    assert 0 < expected.sum() < len(images)
    assert outcome.robust.equal(expected)
    assert outcome.cost.backward == 0


def test_square_comes_near_the_l2_optimum():
    model, images, labels = linear(2, shape=(3, 4, 6), contrast=0.5)
    distances = l2_distances(model, images, labels)
    robust = attacked(square, model, images, labels, 0.15, "l2", steps=1000).robust
    assert (distances < 0.075).sum() >= 5
    assert not robust[distances < 0.075].any()
    assert robust[distances > 0.15].all()


def test_square_reaches_a_target():
    model, images, labels = linear(5)
    assert not attacked(square, model, images, labels, 0.3, targets=(labels + 1) % 5).robust.any()
