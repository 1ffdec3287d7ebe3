"""The GPU benchmark's graphed pass, with a stand-in that reuses its memory as CUDA graphs do."""

import pytest
import torch
from torch import nn

import harness
from cuda_graphs import check_graphs, graphed
from harness.search import NORMS, Classifier, Steering, seeded
from harness_attacks.pgd import pgd
from toys import labelled, linear

IMAGES, _ = labelled(21)


def replaying(function, samples, takes_new_images=True):
    (images,) = samples
    outputs, gradient = function(images).detach(), torch.empty_like(images)

    class Replay(torch.autograd.Function):
        @staticmethod
        def forward(context, batch):
            assert batch.shape == images.shape
            if takes_new_images:
                images.detach().copy_(batch)
            return outputs.copy_(function(images)).detach()

        @staticmethod
        def backward(context, weights):
            with torch.enable_grad():
                (found,) = torch.autograd.grad(function(images), images, weights)
            return gradient.copy_(found).detach()

    return Replay.apply


@pytest.fixture(scope="module")
def model():
    with seeded(0):
        module = nn.Sequential(nn.Conv2d(1, 1, 3, padding=1), nn.Tanh(), linear())
    return Classifier.of(module.requires_grad_(False), IMAGES)


def test_an_attack_finds_what_it_finds_without_graphs(model):
    labels = model.predict(IMAGES).argmax(1)
    task, sizes = harness.Task(model, IMAGES, labels, None, NORMS["linf"], 0.2), []

    def capture(function, samples):
        sizes.append(len(samples[0]))
        return replaying(function, samples)

    expected = pgd(task, steps=8, step_size=0.04, random_start=False)
    with graphed(capture):
        torch.testing.assert_close(pgd(task, steps=8, step_size=0.04, random_start=False), expected)
    assert sizes[0] == 32 and sizes[-1] == 8 and len(sizes) == len(set(sizes))


def test_the_check_catches_a_graph_that_keeps_its_first_images(model):
    assert check_graphs(model, IMAGES, capture=replaying) < 1e-5
    with pytest.raises(RuntimeError, match="off by"):
        check_graphs(model, IMAGES, capture=lambda *given: replaying(*given, False))


def test_the_gradient_of_an_overwritten_pass_is_refused(model):
    steering, images = Steering(model, IMAGES), IMAGES.clone().requires_grad_()
    with graphed(replaying):
        first, _ = steering.forward(images), steering.forward(1 - images)
        with pytest.raises(RuntimeError, match="latest pass"):
            first.sum().backward()
