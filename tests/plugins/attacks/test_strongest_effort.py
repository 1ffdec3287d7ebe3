"""Where `strongest` spends its effort, and what more of it buys."""

import numpy as np
import pytest
import torch
from attack_helpers import attacked, linear, linf_robust
from scipy.optimize import linprog
from scipy.stats import norm
from torch import nn

from harness.search import seeded
from harness_attacks.pgd import pgd
from harness_attacks.strongest.attack import strongest


class Ridged(nn.Module):
    """Class 1 gains along `slope`, and loses steeply wherever neighbouring pixels differ."""

    def __init__(self, threshold=0.0):
        super().__init__()
        with seeded(0):
            self.slope = torch.randn(64) + 0.2
            self.walls = (torch.eye(64) - torch.eye(64).roll(1, 1))[::2] * (6 * torch.rand(32, 1))
        self.threshold = threshold

    def forward(self, images):
        pixels = images.flatten(1) - 0.5
        lead = pixels @ self.slope - (pixels @ self.walls.T).abs().sum(1) - self.threshold
        return torch.stack([torch.zeros_like(lead), lead], 1)

    def best_lead(self, image, eps):
        walls, heights = self.walls.numpy(), -np.eye(32)
        box = [(pixel - 0.5 - eps, pixel - 0.5 + eps) for pixel in image.flatten().tolist()]
        goal, limits = (
            [*-self.slope.numpy(), *np.ones(32)],
            np.block([[walls, heights], [-walls, heights]]),
        )
        return -linprog(goal, limits, np.zeros(64), bounds=box + [(0, None)] * 32).fun


def test_follows_narrow_ridges_to_the_optimum_of_a_linear_program():
    with seeded(1):
        images = 0.5 + 0.1 * (torch.rand(40, 1, 8, 8) - 0.5)
    best = torch.tensor([Ridged().best_lead(image, 0.1) for image in images])
    model, labels = Ridged(0.85 * float(best.median())), torch.zeros(40, dtype=torch.long)
    within_reach = best >= best.median()
    assert within_reach.sum() >= 15
    assert attacked(pgd, model, images, labels, 0.1).robust[within_reach].any()
    assert not attacked(strongest, model, images, labels, 0.1).robust[within_reach].any()


def test_restarts_that_gain_nothing_stay_on_a_few_images():
    model, images, labels = linear(2, count=400)
    result = attacked(strongest, model, images, labels, 0.002)
    assert result.robust.sum() > 350
    # Two scouts and the survey take 52 gradients of every image.
    assert result.cost.backward < 80 * len(images)
    assert "unsettled" not in result.notes


def test_far_images_try_their_least_likely_class_once_others_fall_to_it():
    model = nn.Sequential(nn.Flatten(), layer := nn.Linear(64, 10))
    with seeded(0), torch.no_grad():
        images = 0.5 + 0.002 * torch.randn(200, 1, 8, 8)
        layer.weight.normal_(0, 0.02)
        layer.weight[9] = 4 * torch.randn(64).sign()
        layer.bias.copy_(torch.tensor([0.0, *[-1] * 8, -20]) - 0.5 * layer.weight.sum(1))
    labels = torch.zeros(200, dtype=torch.long)
    assert not linf_robust(model, images, labels, 0.1).any()
    result = attacked(strongest, model, images, labels, 0.1)
    assert not result.robust.any() and result.notes["broken_by"]["survey"] == 200


class Lottery(nn.Module):
    """The first row's pixels climb to a corner by chance, and the second row names the winner."""

    def forward(self, images):
        pixels, winner = (images[:, 0, 0] - 0.5) / 0.1, 2.0 * (images[:, 0, 1] > 0.5) - 1
        lead = pixels.square().sum(1) + 2 * ((pixels * winner).amin(1) > 0.9) - 5.5
        return torch.stack([torch.zeros_like(lead), lead], 1)


def test_says_so_when_restarts_still_break_images_at_the_end():
    images, labels = torch.full((200, 1, 2, 4), 0.5), torch.zeros(200, dtype=torch.long)
    with seeded(0):
        images[:, 0, 1] = torch.randint(2, (200, 4))
    result = attacked(strongest, Lottery(), images, labels, 0.1)
    assert result.robust.any() and result.notes["unsettled"] > 0


def test_more_effort_breaks_images_that_only_a_solver_was_known_to(real_data):
    from effort import BREAKABLE
    from strongest import prepared

    module, images, labels = prepared("mnist-cnn-a")
    rows = BREAKABLE[10:]
    result = attacked(strongest, module, images[rows], labels[rows], 0.3, effort=2)
    assert result.notes["broken_by"]["evolution"] >= 3


@pytest.mark.parametrize("eps", [0.3, 0.02])
def test_a_large_model_is_diagnosed_only_if_plain_steps_leave_an_image(monkeypatch, eps):
    monkeypatch.setattr("harness_attacks.strongest.glance.LARGE_MODEL", 0)
    case = (*linear(10, count=20), eps)
    result, expected = attacked(strongest, *case), linf_robust(*case)
    assert result.robust.equal(expected) and expected.any() == (eps < 0.1)
    as_cheap = result.cost.forward <= attacked(pgd, *case).cost.forward + len(expected)
    assert as_cheap != expected.any()


def test_a_large_model_takes_fewer_long_shots_at_a_lone_image(monkeypatch):
    model, images, labels = linear(10, count=20)
    lone = linf_robust(model, images, labels, 0.002).nonzero()[0]
    case = model, images[lone], labels[lone], 0.002
    usual = attacked(strongest, *case)
    monkeypatch.setattr("harness_attacks.strongest.incumbents.LARGE_MODEL", 0)
    sparing = attacked(strongest, *case)
    assert sparing.robust.all() and sparing.cost.backward < 0.8 * usual.cost.backward


class Noisy(nn.Sequential):
    def forward(self, images):
        return super().forward(images + 0.2 * torch.randn_like(images))


def test_on_a_random_model_reaches_the_best_chance_with_few_gradients():
    model, images, labels = linear(2, contrast=0.7)
    weights, towards = model[1].weight.diff(dim=0)[0], 1 - 2 * labels

    def chance(points):
        return norm.cdf(towards * model(points).diff()[:, 0] / (0.2 * weights.norm()))

    corners = images + 0.02 * (towards[:, None] * weights.sign()).view_as(images)
    result = attacked(strongest, Noisy(*model), images, labels, 0.02)
    assert 0.2 < chance(corners).mean() < 0.8
    assert chance(result.images).mean() == pytest.approx(chance(corners).mean(), abs=0.003)
    assert result.cost.backward < 400 * len(images)
