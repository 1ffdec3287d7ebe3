"""Which models of two runs are compared with which."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from harness.reporting.results import Results

# The facts of models by name, as in run.json.
Models = Mapping[str, Any]


@dataclass(frozen=True)
class Match:
    """Each side is one model, or the seeds of a recipe. `paired` seeds go with each other in order.

    A `minor` match is one of many seeds or checkpoints, and is news only if it changed. It
    `repeats` if its recipe has a match too.
    """

    name: str
    old: tuple[str, ...]
    new: tuple[str, ...]
    paired: bool = False
    minor: bool = False
    repeats: bool = False


def family_of(name: str, facts: Mapping[str, Any]) -> str:
    return str(facts.get("recipe") or facts.get("curve") or name)


def families(run: Results) -> dict[str, dict[str, Any]]:
    """The models of each recipe and curve. Any other model is a family of one."""
    found: dict[str, dict[str, Any]] = {}
    for name, facts in run.record["models"].items():
        found.setdefault(family_of(name, facts), {})[name] = facts
    return found


def is_curve(models: Models) -> bool:
    return any("curve" in facts for facts in models.values())


def matches(old: Results, new: Results) -> Iterator[Match]:
    later = families(new)
    for name, before in families(old).items():
        if after := later.get(name):
            if is_curve(before) or is_curve(after):
                yield from _of_checkpoints(before, after)
            else:
                yield from _of_seeds(name, before, after)


def _of_checkpoints(old: Models, new: Models) -> list[Match]:
    """By the file's name, or else by its weights. The last that both runs have is always shown."""
    by_name = {name: name for name in old if name in new}
    rest = ({n: facts for n, facts in each.items() if n not in by_name} for each in (old, new))
    twins = by_name | _twins(*rest)
    found = [_of_models(name, twins[name]) for name in old if name in twins]
    return [*found[:-1], *(replace(last, minor=False) for last in found[-1:])]


def _of_seeds(name: str, old: Models, new: Models) -> Iterator[Match]:
    twins = _twins(old, new)
    paired = bool(twins) and len(old) == len(new)
    others = (each for each in new if each not in twins.values())
    after = [twins.get(each) or next(others) for each in old] if paired else new
    yield Match(name, tuple(old), tuple(after), paired)
    if len(old) + len(new) > 2:
        # The luck of training cannot explain a change in the very same weights.
        yield from (replace(_of_models(*pair), repeats=True) for pair in twins.items())


def _of_models(old: str, new: str) -> Match:
    return Match(new if old == new else f"{old} → {new}", (old,), (new,), minor=True)


def _twins(old: Models, new: Models) -> dict[str, str]:
    """The later name of each model whose very weights are in both runs."""
    twins: dict[str, str] = {}
    # A run from before `weights_digest` has only the key of the model on its images.
    for key in ("weights_digest", "fingerprint"):
        free = {facts.get(key): name for name, facts in new.items() if name not in twins.values()}
        for name, facts in old.items():
            if name not in twins and facts.get(key) and facts[key] in free:
                twins[name] = free.pop(facts[key])
    return twins
