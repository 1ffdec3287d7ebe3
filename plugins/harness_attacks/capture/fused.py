"""In simpler operators, the attention kernels that a trace made under `no_grad` keeps."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional


def _attention(
    query: Tensor, key: Tensor, value: Tensor, width: int, heads: int, *rest: Any
) -> tuple[Tensor, Tensor]:
    (weight, bias, out_weight, out_bias), mask = rest[:4], (*rest, None)[4]
    parts = zip((query, key, value), weight.chunk(3), bias.chunk(3), strict=True)
    split = [functional.linear(*each).unflatten(2, (heads, -1)).transpose(1, 2) for each in parts]
    logits = split[0] @ split[1].mT * (width // heads) ** -0.5
    if mask is not None:
        logits = logits.masked_fill(mask.bool(), -float("inf"))
    mixed = (logits.softmax(-1) @ split[2]).transpose(1, 2).flatten(2)
    return functional.linear(mixed, out_weight, out_bias), logits.softmax(-1).mean(1)


def _encoder_layer(tokens: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    weights, (is_gelu, norms_first, eps) = rest[:4], rest[4:7]
    activation = functional.gelu if is_gelu else functional.relu
    blocks: tuple[Callable[[Tensor], Tensor], ...] = (
        lambda x: _attention(x, x, x, width, heads, *weights, *rest[15:16])[0],
        lambda x: functional.linear(activation(functional.linear(x, *rest[11:13])), *rest[13:15]),
    )
    for block, (scale, shift) in zip(blocks, (rest[7:9], rest[9:11]), strict=True):
        if norms_first:
            tokens = tokens + block(functional.layer_norm(tokens, (width,), scale, shift, eps))
        else:
            tokens = functional.layer_norm(tokens + block(tokens), (width,), scale, shift, eps)
    return tokens


FUSED: dict[str, Callable[..., Any]] = {
    "aten._native_multi_head_attention.default": _attention,
    "aten._transformer_encoder_layer_fwd.default": _encoder_layer,
}
