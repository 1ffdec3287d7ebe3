"""`strongest`, `pgd` and `square` under L1 and L0, against models whose robustness is known."""

import itertools

import pytest
import torch
from attack_helpers import attacked, linear
from scipy.optimize import linprog
from torch import nn

import toys
from common import data_entry, model_entry
from harness import attack
from harness.search import Steering, round_to_8_bits, seeded
from harness_attacks.pgd import pgd
from harness_attacks.square import square
from harness_attacks.strongest.attack import strongest

BUDGETS = [("l1", 0.7), ("l0", 1)]


def best_margins(model, images, labels, norm, eps):
    """Against each rival of a linear model, the optimum spends the budget greedily."""
    weights, outputs = model[1].weight.detach(), model(images).detach()
    slopes = (weights - weights[labels, None]).unflatten(2, (images.shape[1], -1))
    pixels = images.flatten(2)[:, None]
    room = (1 - pixels).where(slopes > 0, pixels)
    if norm == "l0":
        gains = (slopes.abs() * room).sum(2).topk(eps).values.sum(2)
    else:
        steepness, order = slopes.abs().flatten(2).sort(descending=True)
        room = room.flatten(2).gather(2, order)
        gains = (steepness * (eps - room.cumsum(2) + room).clamp(min=0).minimum(room)).sum(2)
    leads = outputs - outputs.gather(1, labels[:, None]) + gains
    return leads.scatter(1, labels[:, None], -torch.inf).amax(1)


@pytest.mark.parametrize(("norm", "eps"), BUDGETS)
@pytest.mark.parametrize(("classes", "shape"), [(2, (3, 4, 6)), (10, (1, 16, 24))])
def test_strongest_matches_the_greedy_optimum(norm, eps, classes, shape):
    model, images, labels = linear(classes, shape)
    expected = best_margins(model, images, labels, norm, eps) < 0
    assert 0 < expected.sum() < len(images)
    outcome = attacked(strongest, model, images, labels, eps, norm)
    assert outcome.robust.equal(expected)
    assert "full-square" not in outcome.codes


@pytest.mark.parametrize(("norm", "eps"), [("l1", 0.02), ("l1", 3), ("l0", 1), ("l0", 4)])
@pytest.mark.parametrize(
    ("search", "options", "share"),
    [(pgd, {}, 0.97), (pgd, {"loss": "cross-entropy"}, 0.97), (square, {"steps": 600}, 0.8)],
)
def test_the_others_gain_most_of_the_optimum(norm, eps, search, options, share):
    model, images, _ = linear(2, (3, 4, 6), count=10)
    model[1].bias[0] += 3
    labels = torch.zeros(10, dtype=torch.long)
    found = attacked(search, model, images, labels, eps, norm, **options).images
    before, after = (model(each).diff()[:, 0] for each in (images, found))
    best = best_margins(model, images, labels, norm, eps)
    assert (best < 0).all()
    assert (after - before).sum() >= share * (best - before).sum()


def test_targeted_l1_matches_a_linear_program():
    model, images, labels = linear(5)
    targets, eps = (labels + 1) % 5, 1.5

    def best_lead(image, target):
        others, outputs, pixels = torch.arange(5) != target, model(image[None])[0], image.flatten()
        slopes = model[1].weight[others] - model[1].weight[target]
        rows = torch.cat([slopes, -slopes, torch.ones(4, 1)], 1).tolist()
        limits = (outputs[target] - outputs[others]).tolist()
        bounds = [(0, room) for room in torch.cat([1 - pixels, pixels]).tolist()] + [(None, None)]
        return -linprog(
            [0] * 128 + [-1], [*rows, [1] * 128 + [0]], [*limits, eps], bounds=bounds
        ).fun

    expected = torch.tensor([best_lead(*each) < 0 for each in zip(images, targets, strict=True)])
    assert 0 < expected.sum() < len(images)
    assert attacked(strongest, model, images, labels, eps, "l1", targets).robust.equal(expected)


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize("eps", [1, 2])
def test_l0_breaks_all_that_brute_force_does_on_a_relu_network(eps, targeted):
    with seeded(0):
        images = torch.rand(40, 1, 7, 7).round()
        model = nn.Sequential(nn.Flatten(), nn.Linear(49, 32), nn.ReLU(), nn.Linear(32, 4))
    model.requires_grad_(False)[3].bias -= model(images).mean(0)
    labels = model(images).argmax(1)
    targets = (labels + 1) % 4
    flips = torch.eye(49)[torch.tensor([*itertools.combinations(range(49), eps)])].sum(1)
    flipped = (images.flatten(1) - torch.cat([flips, torch.eye(49)])[:, None]).abs()
    decisions = model[1:](flipped).argmax(2)
    holds = (decisions != targets if targeted else decisions == labels).all(0)
    assert 0 < holds.sum() < len(images)
    robust = attacked(
        strongest, model, images, labels, eps, "l0", targets if targeted else None
    ).robust
    assert not (robust & ~holds).any()


def in_8_bits():
    model, images, _ = linear(3, (3, 8, 12), count=24)
    images = round_to_8_bits(images)
    return model, images, model(images).argmax(1)


@pytest.mark.parametrize(("norm", "eps", "any_image"), [("l1", 1.5, 288), ("l0", 1, 96)])
def test_a_suite_with_no_attack_named(run, norm, eps, any_image):
    model, *data = in_8_bits()
    models = {
        "plain": model,
        "rounded": toys.Through(model, before=round_to_8_bits),
        "random": toys.Through(model, after=lambda z: z + 1e-5 * torch.randn_like(z)),
    }
    written = toys.suite([], models, tuple(data), [0, eps, any_image], {"norm": norm})
    del written["attacks"]
    results = run(written)
    truth = float((best_margins(model, *data, norm, eps) < 0).double().mean())
    assert 0 < truth < 1
    assert results.headline.robust_accuracy.tolist() == pytest.approx([1, truth, 0] * 3)
    assert results.headline.strong.all() and not results.headline.doubted.any()
    plain = toys.row(results, "strongest", model="plain", eps=eps)
    assert plain.success_rate_8bit >= 0.9 * plain.success_rate


@pytest.mark.parametrize(("norm", "eps"), [("l1", 2), ("l0", 2)])
def test_random_search_takes_over_where_the_gradient_misleads(norm, eps, monkeypatch):
    def downhill(steering, images, loss, *rest, gradient=Steering.gradient):
        return gradient(steering, images, lambda *each: -loss(*each), *rest)

    monkeypatch.setattr(Steering, "gradient", downhill)
    model, images, labels = linear(2, (3, 6, 6), count=200)
    clean, best = (best_margins(model, images, labels, norm, each) for each in (0, eps))
    share_needed = clean / (clean - best)
    rows = (share_needed > 0.5) & (share_needed < 0.8)
    outcome = attacked(strongest, model, images[rows], labels[rows], eps, norm)
    assert rows.sum() > 16 and "full-square" in outcome.codes
    assert not outcome.robust.any()


@pytest.mark.parametrize(("norm", "eps"), [("l1", 3), ("l0", 2)])
def test_findings_on_plain_gradient_attacks(run, norm, eps):
    model, *data = in_8_bits()
    models = {"plain": model, "masked": toys.Through(model, before=round_to_8_bits)}
    written = toys.suite(["pgd", "idle"], models, tuple(data), eps, {"norm": norm})
    results = run(written, plugins=toys.plugin(idle=attack(norms=[norm])(lambda task: task.images)))
    assert not toys.codes(results, model="plain", attack="pgd")
    assert "not-converged" in toys.codes(results, model="plain", attack="idle")
    assert "gradient-masking" in toys.codes(results, model="masked", attack="pgd")


def test_on_a_checkpoint_it_beats_the_peers_and_random_search_is_no_sign_of_masking(run, real_data):
    """Of the first 50 images σ-zero leaves 35 at 8 pixels, and PDPGD 6 at L1 6."""
    name = "mnist-certified"
    results = run(
        {
            "data": data_entry(name, 50),
            "models": {name: model_entry(name)},
            "threats": {"l0": {"norm": "l0", "eps": 8}, "l1": {"norm": "l1", "eps": 6}},
            "attacks": {"strongest": None, "pgd": None, "square": {"steps": 200}},
        }
    )
    left = results.summary.set_index(["threat", "attack"]).robust_accuracy
    assert left["l0", "strongest"] <= 0.1 and left["l1", "strongest"] <= 0.1
    assert left["l0", "square"] < left["l0", "pgd"] - 0.2
    assert toys.codes(results, attack="pgd") == {"weak-attack"}
