"""Ways to make a copy of a model faster. Each changes the module that it is given."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode

from harness.models.inspection import watching


def copy_sharing_weights(module: nn.Module, parts: Mapping[int, nn.Module] = {}) -> nn.Module:
    """A speed-up replaces the weights that it changes, so the copy needs no values of its own.

    `parts` take the place of the modules with those ids.
    """
    plain = (each for each in module.parameters() if type(each) is nn.Parameter)
    shared = {id(each): nn.Parameter(each.data, each.requires_grad) for each in plain}
    return copy.deepcopy(module, {**shared, **parts})


def fold_batch_norm(module: nn.Module, run: Callable[[], object]) -> bool:
    """Folds each batch norm into the convolution that feeds it during `run`.

    Watching a pass finds the pairs in models that cannot be traced, and keeps the layers' names.
    """
    outputs: list[tuple[Tensor, nn.Conv2d]] = []
    pairs: list[tuple[nn.Conv2d, str, nn.BatchNorm2d]] = []
    calls: Counter[nn.Module] = Counter()

    def note(name: str, layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        calls[layer] += 1
        if type(layer) is nn.Conv2d:
            outputs.append((output, layer))
        elif type(layer) is nn.BatchNorm2d and layer.track_running_stats:
            pairs.extend((conv, name, layer) for made, conv in outputs if made is inputs[0])

    with watching(module, note):
        run()
    pairs = [(conv, name, norm) for conv, name, norm in pairs if calls[conv] == calls[norm] == 1]
    for conv, name, norm in pairs:
        assert norm.running_mean is not None and norm.running_var is not None
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
        module.set_submodule(name, nn.Identity())
    return bool(pairs)


def use_channels_last(module: nn.Module) -> bool:
    """To be run under `MatchingLayouts`."""
    convolutions = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    for convolution in convolutions:
        convolution.to(memory_format=torch.channels_last)
        if ThinStridedConv.suits(convolution):
            convolution.__class__ = ThinStridedConv
    return bool(convolutions)


class MatchingLayouts(TorchFunctionMode):
    """Smooths the two places where the layout changes: the first convolution, and flattening.

    There the gradient comes back in the other layout, which makes the next elementwise step up to
    25 times as slow, and `.view` refuses channels-last activations.
    """

    EDGES = frozenset(
        [torch.conv2d, torch.flatten, Tensor.flatten, Tensor.reshape, Tensor.view, Tensor.mean]
    )

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in self.EDGES and args and args[0].ndim == 4:
            function = Tensor.reshape if function is Tensor.view else function
            if args[0].requires_grad:
                layout = _layout(args[0])
                args[0].register_hook(lambda gradient: gradient.contiguous(memory_format=layout))
        return function(*args, **(kwargs or {}))


def _layout(images: Tensor) -> torch.memory_format:
    return torch.contiguous_format if images.is_contiguous() else torch.channels_last


class ThinStridedConv(nn.Conv2d):
    """A CPU is slow at the input gradient of a strided convolution with few input channels.

    The same gradient is an unstrided convolution for each position within the stride, followed by
    a pixel shuffle, and that takes half the time. With the channels innermost, the shuffle is a
    copy of whole runs, which is three times as fast as torch's own.
    """

    @staticmethod
    def suits(layer: nn.Conv2d) -> bool:
        plain = layer.groups == 1 and layer.dilation == (1, 1) and layer.padding_mode == "zeros"
        strided = layer.stride[0] == layer.stride[1] > 1
        thin = layer.in_channels <= 16 and layer.weight.is_cpu
        return type(layer) is nn.Conv2d and plain and strided and thin

    def forward(self, input: Tensor) -> Tensor:
        outputs: Tensor = _ShuffledGradient.apply(input, self)
        return outputs

    @cached_property
    def reverse_weight(self) -> Tensor:
        stride, (height, width) = self.stride[0], self.kernel_size
        padded = functional.pad(self.weight.detach(), (0, -width % stride, 0, -height % stride))
        phases = functional.pixel_unshuffle(padded.contiguous(), stride)
        phases = torch.unflatten(phases, 1, (self.in_channels, -1)).transpose(1, 2).flatten(1, 2)
        return phases.transpose(0, 1).flip(2, 3).contiguous(memory_format=torch.channels_last)


class _ShuffledGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, layer: ThinStridedConv) -> Tensor:
        context.layer, context.shape = layer, images.shape
        return nn.Conv2d.forward(layer, images)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        layer, (height, width) = context.layer, context.shape[2:]
        weight, (top, left) = layer.reverse_weight.to(gradient.dtype), layer.padding
        phases = functional.conv2d(
            gradient, weight, padding=[size - 1 for size in weight.shape[2:]]
        )
        rows = phases.permute(0, 2, 3, 1).unflatten(3, (layer.stride[0], -1)).transpose(2, 3)
        padded = rows.flatten(1, 2).unflatten(3, (-1, layer.in_channels)).flatten(2, 3)
        padded = padded.permute(0, 3, 1, 2)
        bottom, right = height + top - padded.shape[2], width + left - padded.shape[3]
        return functional.pad(padded, (-left, right, -top, bottom)), None


def use_bfloat16(module: nn.Module, last_layer: str | None, device: torch.device) -> bool:
    """Readies the module for autocast. The last layer stays in float32, to keep margins sharp."""

    def leave_autocast(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        torch.set_autocast_enabled(device.type, False)
        return tuple(each.float() if isinstance(each, Tensor) else each for each in inputs)

    last = module.get_submodule(last_layer or "")
    last.register_forward_pre_hook(leave_autocast)
    layers = [
        layer
        for layer in module.modules()
        if type(layer) in (nn.Conv2d, ThinStridedConv, nn.Linear) and layer is not last
    ]
    for layer in layers:
        layer.bfloat16()
    return bool(layers)
