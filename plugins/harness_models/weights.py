"""Loads checkpoints as people save them, without running any code in them."""

import pickle
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from harness import InputError, describe

NESTS = ("state_dict", "model_state_dict", "model", "net")
WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")


def load_weights(module: nn.Module, path: Path) -> None:
    """Every weight must be there and fit; the error names those that do not."""
    own = module.state_dict()
    saved = _tensors_in(_read(path), path)
    if saved.keys() != own.keys():
        names = {WRAPPERS.sub("", name): name for name in own}
        saved = {names.get(WRAPPERS.sub("", name), name): value for name, value in saved.items()}
    # Checkpoints from before batch norm counted its batches are still whole.
    saved = {name: own[name] for name in own if name.endswith("num_batches_tracked")} | saved
    faults = {
        "missing": [name for name in own if name not in saved],
        "unexpected": [name for name in saved if name not in own],
        "of the wrong shape": [
            f"{name} (expected {tuple(own[name].shape)}, found {tuple(value.shape)})"
            for name, value in saved.items()
            if name in own
            and not nn.parameter.is_lazy(own[name])
            and own[name].shape != value.shape
        ],
    }
    if any(faults.values()):
        listed = "; ".join(f"{fault}: {_some(names)}" for fault, names in faults.items() if names)
        raise InputError(f"{path} does not fit the model. Weights {listed}", option="weights")
    module.load_state_dict(saved)


def _read(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path} is not a file of plain tensors, and loading anything else could run code. "
            "Save the weights with torch.save(model.state_dict(), path)",
            option="weights",
        ) from error
    except Exception as error:
        reason = describe(error).partition("\n")[0]
        raise InputError(f"{path} is not a whole checkpoint: {reason}", option="weights") from error


def _tensors_in(saved: Any, path: Path) -> dict[str, Tensor]:
    if isinstance(saved, Mapping):
        if all(isinstance(value, Tensor) for value in saved.values()):
            return dict(saved)
        for nest in NESTS:
            if isinstance(saved.get(nest), Mapping):
                return _tensors_in(saved[nest], path)
    found = f"the keys {_some(saved)}" if isinstance(saved, Mapping) else type(saved).__name__
    raise InputError(
        f"expected a state dict in {path}, bare or under {' or '.join(NESTS)}; found {found}",
        option="weights",
    )


def _some(names: Iterable[Any], most: int = 8) -> str:
    listed = list(map(str, names))
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" * (len(listed) > most))
