"""Captured layers, quantised ones too, as the float modules that the fast path can speed up."""

import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from harness_attacks.adaptive.derivatives.rules import floats
from harness_attacks.capture.graph import CaptureError, Node, substituted

WEIGHTED = re.compile(r"conv|linear(_|$)|(add|b|badd|^)b?mm$|^mv$|matmul")
# Arguments of a quantised operator that its float form does not have.
QUANTISED_ONLY = re.compile(r"scale|zero_point|inplace|reduce_range")


def is_weighted(node: Node) -> bool:
    return bool(WEIGHTED.search(node.name)) and "upsample" not in node.name


def has_fused_relu(node: Node) -> bool:
    return "_relu" in node.name and "leaky" not in node.name


def layer_of(node: Node) -> Node | None:
    """The node as a call of a module, if it is a layer with constant weights."""
    if node.op.namespace == "quantized" or node.name.startswith("quantized_"):
        return _unquantised(node)
    if node.name not in ("convolution", "_convolution", "addmm", "mm", "native_batch_norm"):
        return None
    named, source = node.named, node.args[node.name == "addmm"]
    if node.inputs != [source] or sum(each is source for each in node.args) > 1:
        return None
    layer: nn.Module | None = None
    if "conv" in node.name and source.value.ndim == 4 and not named["transposed"]:
        geometry = (named[each] for each in ("stride", "padding", "dilation", "groups"))
        layer = _convolution(named["weight"], named["bias"], *geometry)
    elif node.name == "mm":
        layer = _linear(node.args[1].T, None)
    elif node.name == "addmm" and not node.kwargs and node.args[0].shape == node.value.shape[1:]:
        layer = _linear(node.args[2].T, node.args[0])
    elif "norm" in node.name and source.value.ndim == 4 and not named["training"]:
        layer = _batch_norm(*(*node.args[1:5], named["eps"]))
    return Node(layer, (source,), node.value) if layer else None


def _unquantised(node: Node) -> Node:
    """Its output is not rounded yet."""
    kind = re.sub(r"^quantized_|(?<!leaky)_relu|_dynamic|_fp16|_scalar", "", node.name)
    source, *rest = (each for name, each in node.named.items() if not QUANTISED_ONLY.search(name))
    function: Any
    if kind == "linear":
        function, rest = _linear(*rest[0].unpack()), []
    elif kind == "conv2d":
        geometry = rest[0].stride(), rest[0].padding(), rest[0].dilation(), rest[0].groups()
        function, rest = _convolution(*rest[0].unpack(), *geometry), []
    elif kind == "batch_norm2d":
        function, rest = _batch_norm(*rest), []
    elif not (function := getattr(functional, kind, None) or getattr(torch, kind, None)):
        raise CaptureError(f"`{node.op}` has no float form")
    if has_fused_relu(node) and not node.value.is_quantized:
        function = nn.Sequential(function, nn.ReLU())
    return Node(function, substituted((source, *rest), Tensor, floats), node.value)


def _convolution(weight: Tensor, bias: Tensor | None, *geometry: Any) -> nn.Module:
    *sizes, groups = geometry
    stride, padding, dilation = ((*each, *each)[:2] for each in sizes)
    outputs, inputs, height, width = weight.shape
    arguments = inputs * groups, outputs, (height, width), stride, padding, dilation, groups
    return _holding(nn.Conv2d(*arguments, device="meta"), weight=weight, bias=bias)


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Module:
    return _holding(
        nn.Linear(weight.shape[1], len(weight), device="meta"), weight=weight, bias=bias
    )


def _batch_norm(weight: Any, bias: Any, mean: Any, variance: Any, eps: Any) -> nn.Module:
    layer = _holding(nn.BatchNorm2d(len(mean), eps), weight=weight, bias=bias)
    layer.running_mean, layer.running_var = floats(mean), floats(variance)
    return layer.eval()


def _holding(layer: nn.Module, **weights: Tensor | None) -> nn.Module:
    for name, each in weights.items():
        held = None if each is None else nn.Parameter(floats(each.detach()), requires_grad=False)
        layer.register_parameter(name, held)
    return layer
