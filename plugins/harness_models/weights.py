"""Loads checkpoints as people save them, without running any code in them."""

import copy
from pathlib import Path
from typing import Any

from torch import nn

from harness import InputError, describe, unknown
from harness.reporting import some
from harness_models.averaged_weights import averages
from harness_models.state_dicts import SavedWeights, saved_weights
from harness_models.unpickling import read_checkpoint
from harness_models.weight_matching import Match, matches

LISTED = 8


def load_weights(module: nn.Module, path: Path | None, key: str | None = None) -> None:
    """Loads the set of weights that fits, or that `key` names; without a `path`, nothing.

    Every weight must be there and fit; the error names those that do not.
    """
    if path is None:
        if key is not None:
            message = "this picks a set of weights in a checkpoint; give `weights` too"
            raise InputError(message, option="weights_key")
        return
    checkpoint, sets = _read(path)
    found = list(matches(module.state_dict(), sets))
    found += list(averages(module, checkpoint, found))
    complete = [match for match in found if match.is_complete]
    if key is not None:
        key = key.strip(".") or "."
        found = _under(key, found, complete)

    def faults(match: Match) -> dict[str, list[str]]:
        return {
            "missing": match.missing,
            "unexpected": match.unexpected(complete, beside=match.is_one_stage and key is None),
            "of the wrong shape": match.misshapen,
        }

    def misfit(match: Match) -> tuple[int, int, bool]:
        return -len(match.sources), sum(map(len, faults(match).values())), match.saved.key == "."

    whole = sorted((match for match in found if match in complete), key=misfit)
    # The model's layers may know how to convert the weights of their older versions.
    if not whole and (older := [match for match in found if _converts(module, match)]):
        _load(module, _only(older, key, path).state_dict(as_saved=True), path)
        return
    if whole:
        best = _only(whole, key, path)
    elif any(match.sources for match in found):
        best = min(found, key=misfit)
    else:  # With no name in common, the fewest faults would be those of some scrap of state.
        best = max(found, key=lambda match: match.likeness)
    if any(faults(best).values()):
        listed = "; ".join(
            f"{what}: {some(each, LISTED)}" for what, each in faults(best).items() if each
        )
        where = f" (under {best.saved.key})" * (best.saved.key != ".")
        alone = [match.saved.key for match in whole if not match.unexpected(complete)]
        hint = f". If the others are no part of it, add {_line(alone[0])}" if alone else ""
        message = f"{path} does not fit the model{where}. Weights {listed}{hint}"
        raise InputError(message, option="weights")
    _load(module, best.state_dict(), path)


def _read(path: Path) -> tuple[Any, list[SavedWeights]]:
    try:
        sets = list(saved_weights(checkpoint := read_checkpoint(path)))
    except Exception as error:
        reason = describe(error).partition("\n")[0]
        if "TorchScript" in reason:
            message = f"{path} is a TorchScript file, which holds code. It needs `use: torchscript`"
        else:
            message = f"{path} is not a whole checkpoint: {reason}"
        raise InputError(message, option="weights") from error
    if not sets:
        raise InputError(
            f"found no state dict in {path}. Save one with torch.save(model.state_dict(), path)",
            option="weights",
        )
    return checkpoint, sets


def _under(key: str, found: list[Match], complete: list[Match]) -> list[Match]:
    """The matches whose key starts with `key`, or else has it further in."""
    starting = [match for match in found if f"{match.saved.key}.".startswith(f"{key}.")]
    if chosen := starting or [match for match in found if f".{key}." in f"{match.saved.key}."]:
        return chosen
    keys = {match.saved.key for match in complete or found}
    raise InputError(unknown("set of weights", key, keys), option="weights_key")


def _only(whole: list[Match], key: str | None, path: Path) -> Match:
    """The first match, if the others are copies of it, or `key` is exactly that of one set."""
    if named := [match for match in whole if match.saved.key == key]:
        whole = [match for match in whole if any(map(match.has_same_values, named))]
    different: list[Match] = []
    for match in whole:
        if not any(map(match.has_same_values, different)):
            different.append(match)
    if len(different) > 1:
        keys = [match.saved.key for match in different]
        raise InputError(
            f"{path} holds {len(keys)} different sets of weights for this model: {some(keys, LISTED)}. "
            f"Name the one that you mean, as in {_line(keys[0])}",
            option="weights",
        )
    return whole[0]


def _converts(module: nn.Module, match: Match) -> bool:
    """Tried on a copy, since a load that fails has already changed some weights."""
    if match.is_one_stage or 2 * len(match.missing) > len(match.own):
        return False
    try:
        copy.deepcopy(module).load_state_dict(match.state_dict(as_saved=True))
    except Exception:
        return False
    return True


def _load(module: nn.Module, weights: dict[str, Any], path: Path) -> None:
    try:
        module.load_state_dict(weights)
    except Exception as error:
        message = f"the model refuses the weights in {path}: {describe(error)}"
        raise InputError(message, option="weights") from error


def _line(key: str) -> str:
    """Quoted where YAML would read a number."""
    return f"`weights_key: '{key}'`" if key[0].isdecimal() else f"`weights_key: {key}`"
