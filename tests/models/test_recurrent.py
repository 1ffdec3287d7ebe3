"""The kernels that CUDA gets, put on the CPU."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_sequence

from harness.models.devices import repeatable_float32
from harness.models.recurrent import differentiable_rnns

LAYERS = [
    nn.LSTM,
    nn.GRU,
    nn.RNN,
    lambda *sizes, **more: nn.RNN(*sizes, nonlinearity="relu", **more),
]


def output_and_gradient(layer, packed=False):
    inputs = torch.linspace(-1, 1, 24).view(3, 2, 4).requires_grad_()
    outputs = layer(pack_sequence(list(inputs)))[0].data if packed else layer(inputs)[0]
    return outputs.detach(), *torch.autograd.grad(outputs.sum(), inputs)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("make", LAYERS)
def test_the_function_and_its_gradient_are_unchanged(make, packed):
    layer = make(4, 5, num_layers=2, dropout=0.5, bidirectional=True).eval().requires_grad_(False)
    expected = output_and_gradient(layer, packed)
    with differentiable_rnns("CPU"):
        torch.testing.assert_close(output_and_gradient(layer, packed), expected)
        layer.train()
        assert not torch.allclose(output_and_gradient(layer, packed)[0], expected[0])


@pytest.mark.filterwarnings("ignore")
def test_copies_and_scripts_run_in_training_mode_without_dropout(monkeypatch):
    layer, seen = nn.GRU(4, 5, num_layers=2, dropout=0.5).eval(), []
    redispatch = torch.ops.aten.gru.input.redispatch

    def spy(keys, *arguments):
        seen.append(arguments[5:7])
        return redispatch(keys, *arguments)

    monkeypatch.setattr(torch.ops.aten.gru.input, "redispatch", spy)
    exported = torch.export.export(layer, (torch.zeros(3, 2, 4),)).module()
    forms = exported, layer, copy.deepcopy(layer), torch.jit.trace(layer, torch.zeros(3, 2, 4))
    with differentiable_rnns("CPU"):
        with differentiable_rnns("CPU"):
            output_and_gradient(layer)
        for form in forms:
            output_and_gradient(form)
    output_and_gradient(layer)
    assert seen == [(0.0, True)] * 5


def test_a_run_on_cuda_has_them_and_leaves_none(monkeypatch):
    def is_replaced():
        return torch._C._dispatch_has_kernel_for_dispatch_key("aten::lstm.input", "AutogradCUDA")

    monkeypatch.setattr(torch.cuda, "device", lambda device: torch.no_grad())
    with pytest.raises(ZeroDivisionError), repeatable_float32(torch.device("cuda")):
        assert is_replaced() and torch.backends.cudnn.enabled
        raise ZeroDivisionError
    assert not is_replaced()
