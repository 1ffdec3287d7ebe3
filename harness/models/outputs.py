"""Reads one row of class outputs for each image from whatever a model returns."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from harness.records.errors import InputError

LEAST_PROBABILITY = 1e-37


def entries(output: Any) -> dict[int | str, Any]:
    """The parts of a tuple, a dict or an object, by place or name. A tensor has none."""
    if isinstance(output, Mapping):
        return dict(output)
    if isinstance(output, tuple | list):
        return dict(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    return {} if isinstance(output, Tensor) else dict(getattr(output, "__dict__", {}))


def default_key(output: Any) -> int | str | None:
    """`logits`, a tuple's first entry, or the only one."""
    parts = entries(output)
    if hasattr(output, "logits") or "logits" in parts:
        return "logits"
    return next(iter(parts), None) if isinstance(output, tuple | list) or len(parts) == 1 else None


def entry_of(output: Any, key: int | str | None = None) -> Any:
    """With no `key`, the usual one. A place also counts along a dict."""
    parts = entries(output)
    if key is None and (key := default_key(output)) is None and not parts:
        return output
    if key in parts:
        return parts[key]
    if isinstance(key, int) and -len(parts) <= key < len(parts):
        return list(parts.values())[key]
    if isinstance(key, str) and parts and hasattr(output, key):
        return getattr(output, key)
    found = f"no entry {key!r}" if key is not None else "no entry 'logits'"
    raise InputError(f"the model's output has {found}. {_choices(output)}", option="output")


def class_outputs(output: Any, count: int) -> Tensor:
    found = entry_of(output)
    rows = torch.as_tensor(found) if hasattr(found, "shape") else None
    if (
        rows is None
        or (count > 1 and rows.shape[:1] != (count,))
        or sum(size > 1 for size in rows.shape[count > 1 :]) > 1
    ):
        raise InputError(
            f"expected one row of class outputs for each of {count} images, found {_form(found)}"
            + f". {_choices(output)}" * bool(entries(output))
        )
    rows = (rows.dequantize() if rows.is_quantized else rows).float().reshape(count, -1)
    return torch.cat([torch.zeros_like(rows), rows], 1) if rows.shape[1] == 1 else rows


def heads(output: Any, count: int) -> dict[int | str | None, Tensor]:
    """Every entry that could be the class outputs. A bare tensor is under None."""
    found: dict[int | str | None, Tensor] = {}
    parts: list[tuple[int | str | None, Any]] = [*entries(output).items()]
    for key, part in parts or [(None, output)]:
        with suppress(InputError):
            found[key] = class_outputs(part, count)
    return found


def _form(value: Any) -> str:
    return f"shape {tuple(value.shape)}" if hasattr(value, "shape") else type(value).__name__


def _choices(output: Any) -> str:
    if not (parts := entries(output)):
        return f"It is one value, of {_form(output)}"
    listed = ", ".join(f"{key!r} ({_form(part)})" for key, part in parts.items())
    return f"Set `output` to the entry that holds the logits: {listed}"


def are_probabilities(outputs: Tensor, tolerance: float = 1e-3) -> bool:
    """Whether every row is a distribution."""
    return bool((outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < tolerance).all())


def logits_of_probabilities(probabilities: Tensor) -> Tensor:
    """Finite even where a probability has underflowed to 0."""
    return probabilities.clamp(min=LEAST_PROBABILITY).log()
