"""Moving averages that are saved without the model's buffers, and often without names."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from harness_models.state_dicts import SavedWeights, tensor_lists
from harness_models.weight_matching import Match

# Gradients and momenta have the parameters' shapes too, so only the key tells an average apart.
AVERAGE = re.compile(r"(?<![a-z])ema|Ema|EMA|(?i:shadow|swa(?![a-z])|averag)")


def averages(module: nn.Module, checkpoint: Any, found: list[Match]) -> Iterator[Match]:
    """Each average of the parameters, laid over the whole set of weights that is nearest to it."""
    if not (complete := [match for match in found if match.is_complete]):
        return
    own = module.state_dict(keep_vars=True)
    for key, values in _averaged_parameters(module, checkpoint, found):
        # By identity, since tied parameters are averaged once and saved under each name.
        averaged = {name: values[id(each)] for name, each in own.items() if id(each) in values}
        base = min(complete, key=lambda match: _distance(averaged, match.found))
        entries = base.found | averaged
        saved = SavedWeights(f"{key}.", "", entries, entries)
        yield Match(base.own, "", saved, {name: name for name in entries})


def _averaged_parameters(
    module: nn.Module, checkpoint: Any, found: list[Match]
) -> Iterator[tuple[str, dict[int, Tensor]]]:
    """Each average's key, and its tensors by the `id` of their parameters."""
    own, every = module.state_dict(keep_vars=True), list(module.parameters())
    trained = [each for each in every if each.requires_grad] or every
    for match in found:
        if AVERAGE.search(match.saved.key) and match.missing and not match.misshapen:
            values = {id(own[name]): each for name, each in match.found.items()}
            if trained and all(id(each) in values for each in trained):
                yield match.saved.key, values
    for key, tensors in tensor_lists(checkpoint):
        for parameters in (every, trained) if AVERAGE.search(key) else ():
            if len(parameters) == len(tensors) and all(map(_fits, parameters, tensors)):
                yield key, dict(zip(map(id, parameters), tensors, strict=True))
                break


def _fits(parameter: Tensor, tensor: Tensor) -> bool:
    return nn.parameter.is_lazy(parameter) or parameter.shape == tensor.shape


def _distance(some: Mapping[str, Tensor], others: Mapping[str, Tensor]) -> float:
    return sum(
        float(each.float().dist(others[name].float()).detach())
        for name, each in some.items()
        if name in others
    )
