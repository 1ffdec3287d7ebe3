"""Run by test_models_on_devices.py in a process of their own, as on_mock_gpu.py is."""

import mock_gpu
import pytest
import torch

from harness_imported.torch_files import Scripted
from harness_models.functions import Function
from toys import labelled, linear

IMAGES, _ = labelled(8)


def assert_same_on_the_gpu(model):
    there = IMAGES.to(mock_gpu.DEVICE).requires_grad_()
    outputs = model.to(mock_gpu.DEVICE)(there)
    assert outputs.device == mock_gpu.DEVICE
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


@pytest.mark.parametrize("device", ["cpu", mock_gpu.DEVICE])
def test_a_function_gets_its_images_where_its_weights_are(device):
    network = linear().to(device)
    assert_same_on_the_gpu(Function(lambda images: network(images)))
