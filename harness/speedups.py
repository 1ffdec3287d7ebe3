"""Ways to make a copy of a model faster. Each changes the module that it is given."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode

from harness.inspection import watching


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
    convolutions = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    for convolution in convolutions:
        convolution.to(memory_format=torch.channels_last)
    return bool(convolutions)


class ViewAsReshape(TorchFunctionMode):
    """Lets a model that flattens with `.view` run on channels-last activations."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        chosen = Tensor.reshape if function is Tensor.view else function
        return chosen(*args, **(kwargs or {}))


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
        if type(layer) in (nn.Conv2d, nn.Linear) and layer is not last
    ]
    for layer in layers:
        layer.bfloat16()
    return bool(layers)
