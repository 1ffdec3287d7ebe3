"""With a `loss`, `pgd` takes the very steps of the textbook."""

import pytest
import torch
from torch import nn

from harness import Task, margin
from harness.search import NORMS, Classifier, seeded
from harness_attacks.pgd import pgd
from toys import Through, labelled, linear

STEPS = 12


def network():
    with seeded(0):
        layers = nn.Conv2d(1, 4, 3), nn.Tanh(), nn.Flatten(), nn.Linear(64, 4)
    layers[-1].bias.data[0] += 1  # So far ahead that no image is broken, and so none leaves.
    return nn.Sequential(*layers).eval()


def recorded(module):
    """The module, and the list of the images that it is asked for a gradient at."""
    seen = []

    def note(images):
        if images.requires_grad:
            seen.append(images.detach().clone())
        return images

    return Through(module, before=note).eval(), seen


@pytest.mark.parametrize("targeted", [False, True])
@pytest.mark.parametrize(("norm", "peer", "eps"), [("linf", "PGD", 0.01), ("l2", "PGDL2", 0.05)])
def test_its_iterates_are_those_of_torchattacks(norm, peer, eps, targeted):
    torchattacks = pytest.importorskip("torchattacks")
    module, seen = recorded(network())
    images, labels = labelled(20, model=module)
    targets = (labels + 1) % 4 if targeted else None
    task = Task(Classifier.of(module, images), images, labels, targets, NORMS[norm], eps)
    seen.clear()
    found = pgd(task, loss="cross-entropy", steps=STEPS, step_size=eps / 7, random_start=False)
    ours, reference = seen.copy(), getattr(torchattacks, peer)
    method = reference(module, eps=eps, alpha=eps / 7, steps=STEPS, random_start=False)
    if targeted:
        method.set_mode_targeted_by_label(quiet=True)
    seen.clear()
    last = method(images, task.goals)
    assert not task.confirmed(last).any()
    assert len(ours) == STEPS
    torch.testing.assert_close(ours, seen, rtol=0, atol=1e-6)
    torch.testing.assert_close(found, last, rtol=0, atol=1e-4)


@pytest.mark.parametrize("loss", ["cross-entropy", "margin"])
def test_it_gives_up_on_no_image(loss):
    images, labels = labelled()
    task = Task(Classifier.of(linear(), images), images, labels, eps=1e-5)
    task.model.cost.backward = 0
    pgd(task, loss=loss, steps=50)
    assert task.model.cost.backward == 50 * len(images)


@pytest.mark.parametrize("loss", [None, "cross-entropy", "margin"])
def test_it_returns_the_best_point_and_not_the_last(loss):
    """The margin peaks at a pixel of 0.52, which steps of 0.03 from 0.5 keep jumping over."""

    class Ridge(nn.Module):
        def forward(self, images):
            lead = 1 + 20 * (images.flatten(1)[:, :1] - 0.52).abs()
            return torch.cat([lead, 0 * lead], 1)

    images, labels = torch.full((2, 1, 2, 2), 0.5), torch.zeros(2, dtype=torch.long)
    task = Task(Classifier.of(Ridge(), images), images, labels, eps=0.1)
    found = pgd(task, loss=loss, steps=4, step_size=0.03, random_start=False)
    assert margin(Ridge()(found), labels, targeted=False).tolist() == pytest.approx(
        [-1.2] * 2, 1e-4
    )
