"""Masking that leaves a small true gradient, against the closed form of the linear model behind."""

import numpy as np
import pytest
import torch
from torch import nn

import harness
from harness_attacks.api import Adaptation, Diagnosis
from toys import Through, boundary_distances, codes, labelled, linear, plugin, row, suite

EPS = 0.02


class Beside(nn.Module):
    """`combine(images, main, other)` of two unrelated linear models."""

    def __init__(self, combine):
        super().__init__()
        self.combine, self.main, self.other = combine, linear(), linear(seed=1)

    def forward(self, images):
        return self.combine(images, self.main, self.other)


def vote(scores):
    return nn.functional.one_hot(scores.argmax(1), scores.shape[1]).float()


def straight_through(levels):
    return lambda x: x + ((x * levels).round() / levels - x).detach()


def with_gradient_of(value, other):
    return value.detach() + other - other.detach()


MASKED = {
    "detached": lambda x, main, other: main(x).detach() + 1e-3 * other(x),
    "rounded": lambda x, main, other: main(harness.search.round_to_8_bits(x)) + 1e-3 * other(x),
    "partly detached": lambda x, main, _: main(torch.cat([x[..., :5].detach(), x[..., 5:]], 3)),
    "vote": lambda x, main, other: vote(main(x)) + 1e-3 * other(x),
    "another's gradient": lambda x, main, other: with_gradient_of(main(x), 9 * other(x)),
    "random": lambda x, main, other: main(x + 0.002 * torch.randn_like(x)).detach() + other(x) / 99,
}
HONEST = {
    "8 bits straight through": Through(before=straight_through(255)),
    "5 bits straight through": Through(before=straight_through(31)),
    "small gradient": Through(after=lambda z: with_gradient_of(z, z / 100)),
    "low precision": Through(after=lambda z: z.bfloat16().float()),
    "saturating": Through(after=lambda z: (3 * z).softmax(1)),
    "noisy": Through(before=lambda x: x + 0.05 * torch.randn_like(x)),
}


def truth():
    return float((boundary_distances(linear(), labelled()[0]) > EPS).float().mean())


@pytest.mark.parametrize("name", MASKED)
def test_pgd_alone_is_doubted(run, name):
    figure = row(run(suite(["pgd"], Beside(MASKED[name]), eps=EPS)))
    assert figure.robust_accuracy > truth() + 0.1
    assert figure.doubts == "gradient-masking"


@pytest.mark.parametrize("name", HONEST)
def test_a_gradient_that_guides_raises_no_alarm(run, name):
    assert "gradient-masking" not in codes(run(suite(["fgsm"], HONEST[name], eps=EPS)))


@pytest.mark.parametrize("name", ["detached", "rounded", "partly detached", "vote"])
def test_strongest_earns_its_figure_by_getting_around(run, name):
    results = run(suite(["pgd", "strongest"], Beside(MASKED[name]), eps=EPS))
    assert row(results).robust_accuracy == pytest.approx(truth(), abs=0.06)
    assert row(results, "pgd").doubted
    assert row(results).strong and not row(results).doubted


def test_strongest_on_a_vote_that_it_cannot_see_into_passes_no_gate(run):
    weights, bias = (each.detach().numpy() for each in linear().parameters())

    def hidden(x, _, other):
        picks = (np.asarray(x.detach().flatten(1)) @ weights.T + bias).argmax(1)
        return torch.from_numpy(np.eye(len(bias))[picks]) + 1e-3 * other(x)

    gate = {"model": "m", "threat": "t", "eps": EPS, "robust_accuracy_at_least": 0.1}
    written = suite(["strongest"], Beside(hidden), labelled(16), EPS, expect=[gate])
    results = run(written)
    assert row(results).doubted and results.exit_status == 1
    assert "Give the model as a torch module" not in " ".join(results.findings["message"])


def test_an_attack_that_says_it_was_hampered_is_doubted(run):
    @harness.attack(strong=True, gradient=False)
    def hampered(task):
        followed = Adaptation(code="own-gradient", why="it reaches the pixels")
        why = "random search broke more images than the gradients did"
        task.notes.update(Diagnosis(adaptations=[followed], hampered=why).as_notes())
        return task.images

    results = run(suite(["hampered"]), plugins=plugin(hampered=hampered))
    assert row(results).doubts == "gradient-masking"
    assert "Give the model as a torch module" not in " ".join(results.findings["message"])


def test_having_no_gradient_at_all_is_no_defeat_by_random_search():
    notes = {"hampered": "no gradient", "adaptations": [{"code": "no-gradient", "why": ""}]}
    assert not Diagnosis.of(notes).was_misled
    assert Diagnosis.of(notes | {"adaptations": [{"code": "own-gradient", "why": ""}]}).was_misled


def idle(task):
    return task.images


def boastful(task):
    task.step_size(None, 40)
    return task.images


def backwards(task):
    images = task.images.clone().requires_grad_()
    loss = nn.functional.cross_entropy(task.model(images), task.labels)
    return task.images - task.eps * torch.autograd.grad(loss, images)[0].sign()


@pytest.mark.parametrize("attack", [idle, boastful, backwards])
def test_a_useless_attack_is_no_fault_of_the_model(run, attack):
    # Few enough images that further steps from the attack's own cannot give it away.
    written = suite(["useless", "fgsm"], data=labelled(12), eps=0.1)
    results = run(written, plugins=plugin(useless=attack))
    assert "weak-attack" in codes(results, attack="useless")
    assert "gradient-masking" not in codes(results)
