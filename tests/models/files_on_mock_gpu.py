"""Run by test_devices.py and benchmarks/gpu.py, together with on_mock_gpu.py."""

import pytest
import torch
from tested_device import DEVICE
from torch import nn

from harness.search import Classifier, gradient_if_any, seeded
from harness_attacks.adaptive.rebuilt import rebuild
from harness_attacks.adaptive.scores import Scores
from harness_imported.torch_files import Scripted
from harness_models.functions import Function
from toys import labelled, linear
from wrappings import WRAPPINGS

IMAGES, _ = labelled(8)


def assert_same_on_the_gpu(model):
    there = IMAGES.to(DEVICE).requires_grad_()
    outputs = model.to(DEVICE)(there)
    assert outputs.device == DEVICE
    torch.testing.assert_close(outputs.cpu(), linear()(IMAGES))
    (gradient,) = torch.autograd.grad(outputs[:, 0].sum(), there)
    torch.testing.assert_close(gradient.cpu()[0].flatten(), linear()[1].weight[0])


@pytest.mark.parametrize("finish", [torch.jit.freeze, lambda program: program])
def test_torchscript_follows_the_images(finish, tmp_path):
    torch.jit.save(finish(torch.jit.script(linear().eval())), tmp_path / "model.pt")
    saved = (tmp_path / "model.pt").read_bytes()
    assert_same_on_the_gpu(model := Scripted(saved))
    torch.testing.assert_close(model(IMAGES), linear()(IMAGES))
    assert model.__reduce__() == (Scripted, (saved,))


@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_a_function_gets_its_images_where_its_weights_are(device):
    network = linear().to(device)
    assert_same_on_the_gpu(Function(lambda images: network(images)))


@pytest.mark.parametrize("name", ["no_grad", "NumPy rounding", "lists", "vote of 3 copies"])
def test_a_rebuilt_model_stays_on_the_device(name):
    with seeded(0):
        network = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.LazyLinear(5))
        network(IMAGES)
    there = IMAGES.to(DEVICE)
    model = Classifier.of(WRAPPINGS[name](network.to(DEVICE)), there)
    rebuilt = rebuild(model, Scores(None, False), there).model
    assert rebuilt(there).argmax(1).equal(model(there).argmax(1))
    assert gradient_if_any(rebuilt, there).any()
