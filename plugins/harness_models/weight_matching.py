"""The ways in which saved weights can be laid over a model's own."""

import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from harness_models.state_dicts import SavedWeights, prefixes

# DataParallel and torch.compile may wrap any part of a model.
WRAPPERS = re.compile(r"(?<![^.])(?:module|_orig_mod)\.")
# Checkpoints from before batch norm counted its batches are still whole.
COUNTER = "num_batches_tracked"


@dataclass(frozen=True, eq=False)
class Match:
    """`saved` read as the weights of the model's part `own_prefix`, which holds all of `own`."""

    own: Mapping[str, Any]
    own_prefix: str
    saved: SavedWeights
    # For each of the model's names that was found, its name among the saved entries.
    sources: dict[str, str]

    @property
    def found(self) -> dict[str, Any]:
        return {name: self.saved.entries[source] for name, source in self.sources.items()}

    @property
    def missing(self) -> list[str]:
        return [name for name in self.own if not (name in self.sources or name.endswith(COUNTER))]

    @property
    def misshapen(self) -> list[str]:
        return [
            f"{name} (expected {tuple(own.shape)}, found {tuple(value.shape)})"
            for name, value in self.found.items()
            if isinstance(own := self.own[name], Tensor)
            and not nn.parameter.is_lazy(own)
            and own.shape != value.shape
        ]

    @property
    def is_complete(self) -> bool:
        return not (self.missing or self.misshapen)

    @property
    def likeness(self) -> tuple[int, int]:
        """How many saved tensors end as the model's names do, as in `weight`, and all of them."""
        last_words = set(map(_last_word, self.own))
        names = [name for name, each in self.saved.entries.items() if isinstance(each, Tensor)]
        return sum(_last_word(name) in last_words for name in names), len(names)

    @property
    def is_one_stage(self) -> bool:
        """Whether the prefix names a part of the saved model, rather than a wrapper around it."""
        last = _last_word(self.saved.prefix)
        return last.isdecimal() or last == _last_word(self.own_prefix) != ""

    def unexpected(self, others: Iterable["Match"] = (), *, beside: bool = False) -> list[str]:
        """Tensors under the prefix, or also `beside` it, that neither this nor `others` take."""
        state_dict, prefix = self.saved.state_dict, self.saved.prefix
        taken = {
            each.saved.prefix + source
            for each in (self, *others)
            if each.saved.state_dict is state_dict
            for source in each.sources.values()
        }
        scope = prefix[: prefix.rfind(f"{_last_word(prefix)}.")] if beside else prefix
        return [
            name
            for name, value in state_dict.items()
            if isinstance(name, str) and isinstance(value, Tensor)
            if name.startswith(scope) and name not in taken
        ]

    def has_same_values(self, other: "Match") -> bool:
        theirs = other.found
        return all(
            name.endswith(COUNTER) or _equal(value, theirs.get(name))
            for name, value in self.found.items()
        )

    def state_dict(self, *, as_saved: bool = False) -> dict[str, Any]:
        """Under the model's names, with the version of each layer, which some insist on.

        Where the file notes no version, the layer's own is assumed. `as_saved` assumes none and
        keeps the unexpected weights, for layers that convert their older forms.
        """
        weights: Any = OrderedDict(
            {name: value for name, value in self.own.items() if name.endswith(COUNTER)} | self.found
        )
        if as_saved:
            for name in self.unexpected():
                rest = _plain(name.removeprefix(self.saved.prefix))
                weights[self.own_prefix + rest] = self.saved.state_dict[name]
        noted = {_plain(self.own_prefix + k): each for k, each in self.saved.versions.items()}
        weights._metadata = {
            layer: noted.get(_plain(f"{layer}.".lstrip(".")), {} if as_saved else current)
            for layer, current in getattr(self.own, "_metadata", {}).items()
        }
        return weights  # type: ignore[no-any-return]


def matches(own: Mapping[str, Any], sets: list[SavedWeights]) -> Iterator[Match]:
    """Each whole state dict, and each prefix under which some of the model's names are found."""
    for own_prefix in prefixes(next(iter(own), "")):
        if not all(name.startswith(own_prefix) for name in own):
            return
        exact = {name.removeprefix(own_prefix): name for name in own}
        plain = {_plain(rest): name for rest, name in exact.items()}
        # `weight` and `bias` alone would fit any layer of that shape.
        is_bare_layer = own_prefix and not any("." in rest for rest in exact)
        for saved in sets:
            if is_bare_layer and saved.prefix:
                continue
            sources: dict[str, str] = {}
            for source, value in saved.entries.items():
                name = exact.get(source) or plain.get(_plain(source))
                usable = name and (isinstance(value, Tensor) or not isinstance(own[name], Tensor))
                if name and usable and (source in exact or name not in sources):
                    sources[name] = source
            if sources or not (own_prefix or saved.prefix):
                yield Match(own, own_prefix, saved, sources)


def _plain(name: str) -> str:
    return WRAPPERS.sub("", name)


def _last_word(prefix: str) -> str:
    return _plain(prefix).removesuffix(".").rpartition(".")[2]


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor) and isinstance(other, Tensor):
        return one is other or (one.dtype == other.dtype and one.equal(other))
    return one is other
