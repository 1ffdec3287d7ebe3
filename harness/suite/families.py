"""Expands a model's entry into the seeds of a recipe, or into the checkpoints of a curve."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, StrictInt, TypeAdapter, ValidationError

from harness.components.options import ExistingPath, Options
from harness.records.errors import InputError
from harness.suite.checkpoint_files import is_pattern, matches
from harness.suite.checkpoint_order import runs_among, within
from harness.suite.privacy.placeholders import escaped

logger = logging.getLogger("harness")

MOST_SEEDS = 100

Named = Iterator[tuple[str, Any]]


class Member(Options):
    """A model's place in a recipe or in a curve, as the expansion writes it."""

    recipe: str | None = None
    seed: NonNegativeInt = 0
    curve: str | None = None
    checkpoint: str | None = None

    @property
    def family(self) -> str | None:
        return self.recipe or self.curve

    def name_in(self, family: str) -> str:
        """`recipe[seed=0]`, or `recipe[width=2,seed=0]` for a point of a sweep."""
        return within(family, f"seed={self.seed}" if self.recipe else self.checkpoint or "")

    def joining(self, family: str, entry: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """The name and the entry of the model that has this place in `family`."""
        place: dict[str, Any] = {"recipe": escaped(family), "seed": self.seed}
        if not self.recipe:
            place = {"curve": escaped(family), "checkpoint": escaped(self.checkpoint or "")}
        return self.name_in(family), {**entry, "member": place}


def _counted(seeds: Any) -> Any:
    return list(range(min(seeds, MOST_SEEDS + 1))) if type(seeds) is int else seeds


Seeds = Annotated[
    list[Annotated[StrictInt, Field(ge=0)]],
    BeforeValidator(_counted),
    Field(min_length=1, max_length=MOST_SEEDS),
]


def expand_family(
    name: str, entry: Any, builder: type[Options], filled: Callable[[Any], Any]
) -> Named:
    """`builder` has its own options, which win. `filled` puts in the environment's values."""
    if not isinstance(entry, Mapping):
        yield name, entry
        return
    seeds = None
    if "seeds" in entry and "seeds" not in builder.key_names():
        entry = dict(entry)
        seeds = _seeds(filled(entry.pop("seeds")))
    if seeds and "from" in entry:
        raise InputError(f"set this on '{entry['from']}', whose seeds it shares", option="seeds")
    weights: Any = entry.get("weights") if takes_checkpoints(builder) else None
    if isinstance(filled(weights), list):
        files = _listed(weights if isinstance(weights, list) else filled(weights), filled)
    elif is_pattern(filled(weights)):
        found = matches(weights, filled(weights))
        if not seeds:
            yield from _curve(name, entry, found)
            return
        files = list(found.values())
    elif seeds:
        yield from (Member(recipe=name, seed=seed).joining(name, entry) for seed in seeds)
        return
    else:
        yield name, entry
        return
    if seeds and len(seeds) != len(files):
        message = f"each file is one seed, and `weights` has {len(files)}, not {len(seeds)}"
        raise InputError(message, option="seeds")
    for seed, file in zip(seeds or range(len(files)), files, strict=True):
        yield Member(recipe=name, seed=seed).joining(name, {**entry, "weights": file})


def _curve(name: str, entry: Mapping[str, Any], files: Mapping[str, str]) -> Named:
    for notice in {run.notice for run in runs_among(files)} - {""}:
        logger.warning("The model '%s' is not drawn as a training curve. %s", name, notice)
    for label, file in files.items():
        own, member = Member(checkpoint=label).joining(name, {**entry, "weights": file})
        # A sweep over patterns has the pattern in its name, and the file takes its place there.
        pattern = entry["weights"].removeprefix(file.removesuffix(escaped(label)))
        start, swept, end = name.rpartition(pattern)
        yield (start + label + end if swept and "weights=" in start else own), member


def takes_checkpoints(builder: type[Options]) -> bool:
    """Whether its `weights` are one file, so that a list or a pattern has no other meaning."""
    field = builder.model_fields.get("weights")
    return field is not None and field.rebuild_annotation() in (ExistingPath, ExistingPath | None)


def _seeds(given: Any) -> list[int] | None:
    try:
        seeds: list[int] | None = TypeAdapter(Seeds | None).validate_python(given)
    except ValidationError:
        raise InputError(
            f"expected a number of seeds from 1 to {MOST_SEEDS}, or a list such as [1, 7, 42], "
            f"found {given!r:.80}. Models that were trained elsewhere go in a list in `weights`",
            option="seeds",
        ) from None
    if seeds and len(set(seeds)) < len(seeds):
        raise InputError("a seed is listed twice", option="seeds")
    return seeds


def _listed(files: Sequence[Any], filled: Callable[[Any], Any]) -> Sequence[Any]:
    if not (0 < len(files) <= MOST_SEEDS and all(isinstance(each, str) for each in files)):
        message = f"expected a file for each of 1 to {MOST_SEEDS} seeds, found {files!r:.80}"
        raise InputError(message, option="weights")
    if any(is_pattern(filled(each)) for each in files):
        raise InputError(
            "a list holds one file for each seed. For a curve of each run, write "
            "`grid: {weights: [...]}` with the patterns",
            option="weights",
        )
    return files


def with_inherited_places(entries: Mapping[str, Any], base_of: Callable[[Any], Any]) -> Named:
    """A model that is taken `from` a family becomes one too. Yields each entry's models."""

    def members(name: str, chain: tuple[str, ...]) -> dict[str, Any]:
        own, base = entries[name], None
        if list(own) == [name] and isinstance(own[name], Mapping):
            base = base_of(own[name].get("from"))
        if not isinstance(base, str) or base not in entries or base in chain:
            return dict(own)  # If that is a fault, it is named later.
        bases = members(base, (*chain, base))
        if base in bases:
            return dict(own)
        return dict(
            Member(**each["member"]).joining(name, {**own[name], "from": escaped(of)})
            for of, each in bases.items()
        )

    return ((name, members(name, (name,))) for name in entries)
