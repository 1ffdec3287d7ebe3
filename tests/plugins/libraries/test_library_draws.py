"""On a random model the attacks that trust one draw come near the optimum, known in closed form."""

import pytest
import torch
from library_cases import attacked
from torch import nn

from harness import Task
from harness.search import NORMS, Classifier, seeded

pytest.importorskip("torchattacks")
pytest.importorskip("pyautoattack")

EPS, NOISE = 0.05, 0.15


class NoisyLinear(nn.Module):
    """Two classes meet at a plane, and two more never win."""

    def __init__(self):
        super().__init__()
        self.register_buffer("normal", torch.linspace(-1, 1, 16).sign() / 4)

    def distance(self, images):
        return (images.flatten(1) - 0.5) @ self.normal

    def forward(self, images):
        lead = 10 * self.distance(images + NOISE * torch.randn_like(images))
        return torch.stack([lead, -lead, 0 * lead - 20, 0 * lead - 21], 1)

    def holds(self, distances):
        return float(torch.special.ndtr(distances / NOISE).mean())


@pytest.mark.parametrize(
    ("name", "options", "targeted"),
    [
        ("autoattack", {}, False),
        ("art.autoattack", {}, False),
        ("art.apgd", {"nb_random_init": 1}, False),
        ("art.apgd", {"nb_random_init": 1}, True),
        ("torchattacks.apgd", {}, False),
        ("torchattacks.apgdt", {}, False),
        ("torchattacks.autoattack", {}, False),
    ],
)
def test_the_share_of_draws_is_near_the_least_possible(name, options, targeted):
    model = NoisyLinear()
    distances = torch.linspace(0.02, 0.4, 40)
    with seeded(0):
        aside = torch.rand(40, 16) / 2 - 0.25
    along = distances - aside @ model.normal
    images = (0.5 + aside + along[:, None] * model.normal).view(-1, 1, 4, 4)
    labels = torch.zeros(40, dtype=torch.long)
    targets = labels + 1 if targeted else None
    task = Task(Classifier.of(model, images), images, labels, targets, NORMS["linf"], EPS)

    least = model.holds(distances - EPS * model.normal.abs().sum())
    found = model.holds(model.distance(attacked(name, task, **options)))
    assert least - 1e-4 <= found < least + 0.02 < model.holds(distances) - 0.3
