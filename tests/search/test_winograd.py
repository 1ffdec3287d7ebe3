import copy
from functools import partial

import pytest
import torch
from torch import nn

from harness.search import Classifier, Steering, seeded, winograd
from harness.search.winograd import WinogradConv


@pytest.fixture(autouse=True)
def same_draws_and_no_bfloat16(monkeypatch):
    monkeypatch.setattr("harness.search.steering.has_fast_bfloat16", lambda device: False)
    with seeded(0):
        yield


def assert_same_pass(found, expected, images, reached=1):
    weights = torch.randn_like(expected(images)) * reached
    passes = []
    for layer in (found, expected):
        outputs = layer(images.requires_grad_()).relu_()
        passes.append((outputs, *torch.autograd.grad(outputs, images, weights)))
    torch.testing.assert_close(*passes, atol=2e-5, rtol=0)


def converted(plain, size):
    WinogradConv.convert(fast := copy.deepcopy(plain), *size)
    return fast


@pytest.mark.parametrize("size", [(2, 2), (4, 4), (8, 12), (7, 5), (2, 9), (3, 1)])
@pytest.mark.parametrize(("groups", "outputs"), [(1, 4), (1, 15), (2, 12)])
def test_outputs_and_gradients_are_the_convolutions(size, groups, outputs, monkeypatch):
    monkeypatch.setattr(winograd, "BLOCK_CHANNELS", 4)
    monkeypatch.setattr(winograd, "BLOCK_TILES", 2)
    plain = nn.Conv2d(6, outputs, 3, padding=1, groups=groups, bias=groups == 1)
    assert_same_pass(converted(plain, size), plain, torch.randn(5, 6, *size))


def test_branches_that_the_loss_leaves_out_cost_nothing_backward(monkeypatch):
    plain, images = nn.Conv2d(24, 24, 3, padding=1, groups=3), torch.randn(4, 24, 4, 4)
    reached = torch.tensor([[1, 0, 0], [0, 1, 0], [1, 1, 0], [0, 0, 0]]).repeat_interleave(8, 1)
    rows, product = [], torch.bmm
    monkeypatch.setattr(torch, "bmm", lambda a, b: rows.append(a.shape[1]) or product(a, b))
    assert_same_pass(converted(plain, (4, 4)), plain, images, reached[..., None, None])
    assert rows == [4, 4, 4, 2, 2]


@pytest.mark.parametrize(("first", "later"), [((2, 2), (5, 6)), ((8, 8), (2, 2)), ((8, 8), (3, 9))])
def test_a_map_of_another_size_is_still_right(first, later):
    plain = nn.Conv2d(6, 8, 3, padding=1, groups=2)
    assert_same_pass(converted(plain, first), plain, torch.randn(2, 6, *later))


def test_the_copy_converts_only_wide_layers_and_leaves_the_model_alone():
    def network(width):
        layers = nn.Conv2d(3, width, 3, padding=1), nn.Conv2d(width, width, 3, padding=1)
        rest = nn.BatchNorm2d(width), nn.Tanh(), nn.Flatten(), nn.Linear(16 * width, 5)
        return nn.Sequential(*layers, *rest)

    images, wide = torch.rand(4, 3, 4, 4), network(128)
    assert not Steering(Classifier.of(network(32), images), images).choices["winograd"]
    view = Classifier.of(wide, images).at("3")
    before = copy.deepcopy(wide.state_dict())
    fast, exact = Steering(view, images), Steering(view, images, copy=False)
    assert fast.choices["winograd"]
    found, expected = (each.gradient(images, torch.square) for each in (fast, exact))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(wide.state_dict(), before, atol=0, rtol=0)
    assert wide[1].weight.is_contiguous()


def test_heavy_weights_on_small_maps_get_larger_batches():
    def batch(side):
        images = torch.rand(2, 1, side, side)
        spread = nn.Upsample(512), nn.AdaptiveAvgPool2d(1), nn.Flatten()
        module = nn.Sequential(*spread, nn.Linear(1, 4))
        module.heavy = nn.Parameter(torch.empty(1).expand(side * 2**23))
        model = Classifier.of(module, images)
        return model.profile.batch_size, Steering(model, images).batch_size

    assert (batch(1), batch(8)) == ((8, 8), (64, 64))


def test_in_bfloat16_only_tiny_maps_are_converted_and_only_if_they_are_most_of_the_work():
    def rounded(side, rest):
        layer, images = nn.Conv2d(128, 128, 3, padding=1), torch.randn(2, 128, side, side)
        module = nn.Sequential(copy.deepcopy(layer).bfloat16())
        work = (1 + rest) * layer.weight.numel() * side**2
        run, expected = partial(module, images.bfloat16()), layer(images)
        is_converted = winograd.use_rounded_winograd(module, run, work)
        assert (run() - expected).norm() < 0.03 * expected.norm()
        return is_converted

    assert rounded(4, rest=0.9) and rounded(2, rest=0.9)
    assert not rounded(4, rest=1.1) and not rounded(8, rest=0)
