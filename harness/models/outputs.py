"""Reads one row of class outputs for each image from whatever a model returns."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from harness.records.errors import InputError

LEAST_PROBABILITY = 1e-37
CLASS_TYPES = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)

# A place or a name, or a path of those with dots between them. None is a bare tensor.
Head = int | str | None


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


def entry_of(output: Any, key: Head = None) -> Any:
    """With no `key`, the usual one."""
    if key is None and (key := default_key(output)) is None and not entries(output):
        return output
    try:
        return _at(output, "logits" if key is None else key)
    except LookupError:
        found = f"no entry {'logits' if key is None else key!r}"
    raise InputError(f"the model's output has {found}. {_choices(output)}", option="output")


def stated_entry(output: Any, key: int | str) -> Any:
    """The entry that the suite names, which must not leave a choice among further ones."""
    found = entry_of(output, key)
    while not hasattr(found, "shape") and (parts := entries(found)):
        if len(parts) > 1 and default_key(found) != "logits":
            message = f"entry {key!r} of the model's output has several parts. {_choices(output)}"
            raise InputError(message, option="output")
        found = entry_of(found)
    return found


def _at(output: Any, key: int | str) -> Any:
    """A place also counts along a dict, and a name may itself hold a dot."""
    parts, text = entries(output), str(key)
    named = {str(name): part for name, part in parts.items()}
    if text in named:
        return named[text]
    if text.removeprefix("-").isdecimal():
        return list(parts.values())[int(text)]
    if not isinstance(output, Tensor) and hasattr(output, text):
        return getattr(output, text)
    for end in (place for place, letter in enumerate(text) if letter == "."):
        with suppress(LookupError):
            return _at(_at(output, text[:end]), text[end + 1 :])
    raise LookupError(key)


def leaves(output: Any, around: tuple[int, ...] = ()) -> Iterator[tuple[Head, Any]]:
    """The arrays at any depth, each with the `output` that names it."""
    if hasattr(output, "shape"):
        yield None, output
    # An output may refer back to itself, or to its model.
    elif id(output) not in around and not (callable(output) or isinstance(output, ModuleType)):
        for name, part in entries(output).items():
            key = name if isinstance(name, int) else str(name)
            for rest, leaf in leaves(part, (*around, id(output))):
                yield key if rest is None else f"{key}.{rest}", leaf


def class_outputs(output: Any, count: int, classes: int = 0) -> Tensor:
    """An output of one integer for each image, and nothing else, is its class among `classes`."""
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
    if found is output and rows.numel() == count and rows.dtype in CLASS_TYPES:
        return _one_hot(rows.reshape(count).long(), classes)
    rows = (rows.dequantize() if rows.is_quantized else rows).float().reshape(count, -1)
    return torch.cat([torch.zeros_like(rows), rows], 1) if rows.shape[1] == 1 else rows


def _one_hot(decisions: Tensor, classes: int) -> Tensor:
    rows = decisions[:, None] == torch.arange(classes, device=decisions.device)
    if not (known := rows.any(1)).all():
        among = f"the data's {classes} classes count from 0" if classes else "no classes are known"
        raise InputError(
            f"the model returns only a class, such as {int(decisions[~known][0])}, but {among}. "
            "Return a one-hot row for each image, or name all of the model's classes in class_names"
        )
    return rows.float()


def scored_head(output: Any, stated: Head = None) -> Head:
    """The name among `heads` of the entry that a run scores."""
    scored = entry_of(output) if stated is None else stated_entry(output, stated)
    asked = default_key(output) if stated is None else stated
    names = [key for key, leaf in leaves(output) if leaf is scored]
    return names[0] if names and asked not in names else asked


def heads(output: Any, count: int, scored: Head = None, classes: int = 0) -> dict[Head, Tensor]:
    """Every entry that could be the class outputs, with `scored` even if a property computes it."""
    parts = dict(leaves(output))
    if scored is not None and scored not in parts:
        parts[scored] = stated_entry(output, scored)
    found = {}
    for key, part in parts.items():
        with suppress(InputError):
            found[key] = class_outputs(part if key is None else (part,), count, classes)
    return found


def _form(value: Any) -> str:
    return f"shape {tuple(value.shape)}" if hasattr(value, "shape") else type(value).__name__


def _choices(output: Any) -> str:
    if not (parts := entries(output)):
        return f"It is one value, of {_form(output)}"
    listed = ", ".join(
        f"{key!r} ({_form(part)})" for key, part in [*leaves(output)] or parts.items()
    )
    return f"Set `output` to the entry that holds the logits: {listed}"


def are_probabilities(outputs: Tensor, tolerance: float = 1e-3) -> bool:
    """Whether every row is a distribution."""
    return bool((outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < tolerance).all())


def logits_of_probabilities(probabilities: Tensor) -> Tensor:
    """Finite even where a probability has underflowed to 0."""
    return probabilities.clamp(min=LEAST_PROBABILITY).log()
