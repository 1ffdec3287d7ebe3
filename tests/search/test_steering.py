import copy

import pytest
import torch
from torch import nn

from harness import InputError
from harness.search import LAST_HIDDEN, Classifier, Steering, seeded
from harness.search.speedups import ThinStridedConv
from nets import ResNet, ResNet2b


def gradient_of(steering, images):
    return steering.gradient(images, lambda outputs: outputs[:, 0] - outputs[:, 1])


def truth(module, images):
    outputs = module(images := images.clone().requires_grad_())
    return outputs.detach(), torch.autograd.grad((outputs[:, 0] - outputs[:, 1]).sum(), images)[0]


def with_statistics(module):
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(std=0.2)
            layer.running_var.uniform_(0.5, 2)
    return module.eval()


class Awkward(nn.Module):
    """It flattens with `.view`, branches on its data, and may reuse a convolution's raw output."""

    def __init__(self, reuses):
        super().__init__()
        self.reuses, self.conv, self.norm = reuses, nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16)
        self.linear = nn.Linear(16 * 30 * 30, 10)

    def forward(self, images):
        raw = self.conv(images if images.max() < 2 else images / 255)
        features = self.norm(raw).relu() + (raw if self.reuses else 0)
        return self.linear(features.view(len(images), -1))


@pytest.fixture
def images():
    with seeded(0):
        yield torch.rand(21, 3, 32, 32)


@pytest.mark.parametrize(
    ("build", "folded"),
    [
        (ResNet, True),
        (ResNet2b, False),
        (lambda: Awkward(False), True),
        (lambda: Awkward(True), False),
    ],
)
def test_the_float32_copy_agrees_and_leaves_the_model_alone(images, build, folded):
    module = with_statistics(build())
    before = copy.deepcopy(module.state_dict())
    steering = Steering(Classifier.of(module, images), images, bfloat16=False)
    assert (steering.choices["batch_norm_folded"], steering.choices["channels_last"]) == (
        folded,
        True,
    )
    for found, expected in zip(gradient_of(steering, images), truth(module, images), strict=True):
        assert (found - expected).norm() < 0.01 * expected.norm()
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert all(each.grad is None for each in module.parameters())


def test_bfloat16_is_used_only_where_it_pays_and_agrees(images, monkeypatch):
    def precision(module):
        return Steering(Classifier.of(module, images), images).choices["precision"]

    def dense(hidden):
        return nn.Sequential(nn.Flatten(), nn.Linear(3072, hidden), nn.Linear(hidden, 10))

    sensitive = dense(128)
    sensitive[1].bias.data += 1000
    sensitive[2].bias.data -= 1000 * sensitive[2].weight.data.sum(1)
    monkeypatch.setattr("harness.search.steering.has_fast_bfloat16", lambda device: True)
    assert list(map(precision, (dense(128), dense(8), sensitive))) == [
        "bfloat16",
        "float32",
        "float32",
    ]
    monkeypatch.setattr("harness.search.steering.has_fast_bfloat16", lambda device: False)
    assert precision(dense(128)) == "float32"


def test_a_model_that_cannot_be_copied_runs_as_it_is(images):
    module = ResNet2b()
    module.handle = (each for each in ())
    steering = Steering(Classifier.of(module, images), images)
    assert not steering.choices["channels_last"]
    torch.testing.assert_close(gradient_of(steering, images), truth(module, images))


def test_every_copy_counts_toward_the_cost(images):
    module, seen = with_statistics(ResNet()), []
    model = Classifier.of(module, images)
    module.conv1.register_forward_pre_hook(lambda _, inputs: seen.append(len(inputs[0])))
    model.cost.forward = model.cost.backward = 0
    gradient_of(Steering(model, images), images)
    assert model.cost.forward == sum(seen) > model.cost.backward > len(images)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding"),
    [(4, 2, 1), (3, 2, 1), (1, 2, 0), (7, 2, 3), ((5, 2), 3, (2, 0))],
)
def test_the_shuffled_gradient_is_the_convolutions(kernel, stride, padding):
    plain = nn.Conv2d(3, 5, kernel, stride, padding).double()
    thin = copy.deepcopy(plain)
    thin.__class__ = ThinStridedConv
    images = torch.rand(2, 3, 13, 16, dtype=torch.double, requires_grad=True)
    weights = torch.randn_like(plain(images))
    torch.testing.assert_close(
        *(torch.autograd.grad(m(images), images, weights) for m in (thin, plain))
    )


def test_layers_by_name(images):
    module = ResNet2b()
    model = Classifier.of(module, images)
    torch.testing.assert_close(model.at("conv1")(images), module.conv1(images).flatten(1))
    torch.testing.assert_close(module.linear2(model.at(LAST_HIDDEN)(images)), module(images))
    with pytest.raises(InputError, match="Did you mean 'linear1'"):
        model.at("linear_1")


def test_bfloat16_is_refused_where_it_misleads_the_search_though_the_outputs_agree(
    images, monkeypatch
):
    class Bent(nn.Module):
        """In bfloat16 the gradient of this share of the pixels has the wrong sign."""

        def __init__(self, share):
            super().__init__()
            self.first, self.last = nn.Linear(3072, 128), nn.Linear(128, 10)
            self.signs = torch.where(torch.arange(3072) < share * 3072, -1.0, 1.0)

        def forward(self, images):
            pixels = images.flatten(1)
            if torch.is_autocast_enabled("cpu"):
                pixels = pixels.detach() + self.signs * (pixels - pixels.detach())
            return self.last(self.first(pixels))

    monkeypatch.setattr("harness.search.steering.has_fast_bfloat16", lambda device: True)
    chosen = [Steering(Classifier.of(Bent(share), images), images) for share in (0.01, 0.04)]
    assert [each.choices["precision"] for each in chosen] == ["bfloat16", "float32"]
