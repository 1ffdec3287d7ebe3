"""A disguise changes no decision, so `strongest` must find the robustness of the plain model."""

import warnings

import numpy as np
import pytest
import torch
from attack_helpers import attacked, linear, linf_robust
from scipy.linalg import hadamard
from torch import nn
from torch.nn import functional

from harness.search import Classifier
from harness_attacks.api import CaptureError
from harness_attacks.pgd import pgd
from harness_attacks.strongest.attack import strongest
from wrappings import Disguised, rounded

EPS = 5 / 255


@pytest.fixture(scope="module")
def plain():
    """8-bit images and a budget of whole levels, so that rounding changes no answer."""
    model, images, _ = linear(10)
    images = rounded(images)
    images[..., 0] = 0
    labels = model(images).argmax(1)
    expected = linf_robust(model, images, labels, EPS)
    assert 5 < expected.sum() < len(images) - 5
    return model, images, labels, expected


@pytest.fixture
def not_rebuilt(monkeypatch):
    def refuse(*_):
        raise CaptureError("refused")

    monkeypatch.setattr("harness_attacks.adaptive.oracle.rebuild", refuse)


AFTER = {
    "softmax": lambda logits: logits.softmax(1),
    "saturated softmax": lambda logits: (logits * 1e4).softmax(1),
    "log-softmax": lambda logits: logits.log_softmax(1),
    "log of a saturated softmax": lambda logits: (logits * 1e4).softmax(1).log(),
    "shifted": lambda logits: logits - 100,
    "scaled": lambda logits: logits * 1000,
    "one-hot": lambda logits: functional.one_hot(logits.argmax(1), 10).float(),
    "in a dict": lambda logits: {"logits": logits.detach().softmax(1)},
}
BEFORE = {
    "rounding": (rounded, "straight-through"),
    "bytes": (lambda images: (images * 255 + 0.5).byte() / 255, "straight-through"),
    "numpy": (lambda images: torch.from_numpy(images.numpy().copy()), "rebuilt"),
    "NaN at black pixels": (lambda images: images.sqrt() ** 2, "bridge"),
}


@pytest.mark.parametrize("name", AFTER)
def test_disguised_outputs(plain, name):
    model, images, labels, expected = plain
    outcome = attacked(strongest, Disguised(model, after=AFTER[name]), images, labels, EPS)
    assert outcome.robust.equal(expected)
    assert "hidden-logits" in outcome.codes


@pytest.mark.parametrize("name", BEFORE)
def test_steps_without_a_gradient(plain, name):
    model, images, labels, expected = plain
    step, code = BEFORE[name]
    outcome = attacked(strongest, Disguised(model, before=step), images, labels, EPS)
    assert outcome.robust.equal(expected)
    assert code in outcome.codes
    assert "square" not in outcome.notes["stage_per_image"]


def test_rounding_does_stop_a_plain_gradient_attack(plain):
    model, images, labels, expected = plain
    assert (
        attacked(pgd, Disguised(model, rounded), images, labels, EPS).robust.sum() > expected.sum()
    )


def test_a_budget_that_ends_on_half_a_level_loses_nothing_to_the_judge(plain):
    model, images, labels, _ = plain
    outcome = attacked(strongest, Disguised(model, rounded), images, labels, 4.5 / 255)
    assert outcome.images.equal(outcome.proposed)
    assert not (outcome.robust & ~linf_robust(model, images, labels, 4 / 255)).any()


def test_an_honest_model_needs_no_adaptation(plain):
    model, images, labels, _ = plain
    assert attacked(strongest, model, images, labels, EPS).codes == {"own-gradient"}


def test_probabilities_from_a_model_whose_calls_cannot_be_seen(plain, not_rebuilt):
    model, images, labels, expected = plain
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(Disguised(model, after=lambda z: (z * 50).softmax(1)), images)
    outcome = attacked(strongest, traced, images, labels, EPS)
    assert outcome.robust.equal(expected)
    assert "probabilities" in outcome.codes


def test_a_compiled_model(plain):
    model, images, labels, expected = plain
    compiled = torch.compile(Disguised(model, rounded, AFTER["softmax"]), backend="eager")
    outcome = attacked(strongest, compiled, images, labels, EPS)
    assert outcome.robust.equal(expected)
    assert {"hidden-logits", "straight-through"} <= outcome.codes


def in_numpy(model):
    weights, biases = model[1].weight.numpy(), model[1].bias.numpy()
    # `asarray` gives an array that cannot be followed.
    return Disguised(nn.Flatten(), after=lambda x: torch.tensor(np.asarray(x) @ weights.T + biases))


def test_a_model_written_in_numpy_gets_the_gradient_free_search(plain):
    model, images, labels, expected = plain
    outcome = attacked(strongest, in_numpy(model), images, labels, EPS)
    assert "no-gradient" in outcome.codes
    assert outcome.robust.sum() <= expected.sum() + 1


def test_transfer_where_nothing_else_gives_a_gradient(plain):
    model, images, labels, expected = plain
    defended = Classifier.of(in_numpy(model), images).but(undefended=Classifier.of(model, images))
    outcome = attacked(strongest, defended, images, labels, EPS)
    assert outcome.robust.equal(expected)
    assert "transfer" in outcome.codes


def test_misleading_gradients_bring_in_square(plain, not_rebuilt):
    model, images, labels, expected = plain
    reversed_gradient = Disguised(model, after=lambda z: 2 * z.detach().sinh() - z.sinh())
    with warnings.catch_warnings(action="ignore"):
        traced = torch.jit.trace(reversed_gradient, images)
    outcome = attacked(strongest, traced, images, labels, EPS)
    assert "full-square" in outcome.codes
    assert outcome.robust.sum() <= expected.sum() + 1


def test_one_member_of_an_ensemble_is_not_taken_for_the_logits():
    """The second member is silent on every image but those at one corner of the budget."""
    member, images, labels = linear(2)

    def ensemble(pixels):
        alarm = (pixels.mean((1, 2, 3)) - 0.9).relu()[:, None] * torch.tensor([100.0, 0.0])
        return (member(pixels) + alarm).softmax(1) + member(pixels).softmax(1)

    outcome = attacked(strongest, Disguised(nn.Identity(), after=ensemble), images, labels, 0.02)
    assert "hidden-logits" not in outcome.codes
    assert outcome.robust.equal(linf_robust(member, images, labels, 0.02))


def test_an_activation_that_must_work_in_place_is_left_alone(plain):
    model, images, labels, expected = plain

    def clipped_in_place(pixels):
        doubled = torch.stack([pixels, -pixels])
        functional.relu(doubled, inplace=True)
        return doubled.sum(0)

    outcome = attacked(strongest, Disguised(model, clipped_in_place), images, labels, EPS)
    assert outcome.robust.equal(expected)
    assert "surrogate-gradient" not in outcome.codes


def test_one_logit():
    model, images, labels = linear(2)
    single = Disguised(model, after=lambda logits: logits[:, 1] - logits[:, 0])
    expected = linf_robust(model, images, labels, EPS)
    assert attacked(strongest, single, images, labels, EPS).robust.equal(expected)


def test_saturated_ecoc_bits():
    """Two codewords that differ in one bit, so the model is that bit's linear classifier."""
    bits, images, _ = linear(4)
    codebook = torch.tensor(hadamard(4)[0]).float().repeat(2, 1)
    codebook[1, 3] = -1

    def decode(logits):
        # The bits that both codewords share are held right, so that a correlation is positive.
        held = torch.cat([logits[:, :3].abs() + 1, logits[:, 3:]], 1)
        correlations = ((held * 1e4).tanh() @ codebook.T).relu()
        return (correlations / correlations.sum(1, keepdim=True)).log()

    model = Disguised(bits, after=decode)
    labels = model(images).argmax(1)
    alone, _, _ = linear(2)
    alone[1].weight.copy_(torch.stack([bits[1].weight[3], -bits[1].weight[3]]))
    alone[1].bias.copy_(torch.stack([bits[1].bias[3], -bits[1].bias[3]]))
    expected = linf_robust(alone, images, labels, EPS)
    outcome = attacked(strongest, model, images, labels, EPS)
    assert outcome.robust.equal(expected)
    assert "saturated" in outcome.codes
    assert attacked(pgd, model, images, labels, EPS).robust.sum() > expected.sum()


def test_a_random_model_is_not_broken_by_luck():
    """With Gaussian noise on a linear model's input, the best error rate is that of a corner."""
    model, images, labels = linear(2, contrast=0.5, count=16)
    noisy = Disguised(model, lambda pixels: pixels + 0.1 * torch.randn_like(pixels))
    outcome = attacked(strongest, noisy, images, labels, EPS)
    towards = model[1].weight[1 - labels] - model[1].weight[labels]
    gain = (towards * (outcome.images - images).flatten(1)).sum(1) / (EPS * towards.abs().sum(1))
    unsure = torch.tensor([stage is None for stage in outcome.notes["stage_per_image"]])
    assert "random" in outcome.codes
    assert unsure.sum() >= 8
    assert gain[unsure].min() > 0.8
