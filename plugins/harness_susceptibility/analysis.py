"""The analysis `susceptibility`: its options, and the probes that they call for."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar, Literal, cast

import pandas as pd
from pydantic import Field, PositiveInt, field_validator, model_serializer, model_validator

from harness import Analysis, InputError, Measured, Options, Probe, Results, Study
from harness.reporting import Measure
from harness_susceptibility.contract import traits_of
from harness_susceptibility.probing import probe
from harness_susceptibility.survey import PIXELS
from harness_susceptibility.tables import BASELINES, COLUMNS, Reading, tabulate

BUILT_IN = ("tsne", "euclidean", "euclidean-cosine", "hopping", "boundary")
PAPERS_K = 4


class Surveyed(Options):
    """Which images a measure looks at, and in which space."""

    layer: str | None = None
    split: Literal["train", "test", "all"] | None = None
    size: Annotated[int, Field(ge=2)] | None = None


class Entry(Surveyed):
    """A measure as a suite writes it: its own options, beside those that every measure has."""

    measure: Measure
    name: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _part_the_keys(cls, written: Any) -> Any:
        if not isinstance(written, Mapping):
            return {"measure": written}
        common = {key: written[key] for key in ("name", *Surveyed.model_fields) if key in written}
        return common | {"measure": {key: written[key] for key in written if key not in common}}

    @model_serializer(mode="wrap")
    def _as_written(self, handler: Any) -> dict[str, Any]:
        written = handler(self)
        return {**written.pop("measure"), **written}


class Susceptibility(Analysis, Surveyed):
    """Predicts which classes attacks will land in, and scores that against the attacks that ran."""

    measures: Annotated[tuple[Entry, ...], Field(min_length=1)] = cast(Any, BUILT_IN)
    top_k: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    # In the tables of distances and edges, each class lists at most this many others.
    listed: PositiveInt = 50

    @field_validator("measures", "top_k", mode="before")
    @classmethod
    def _one_or_many(cls, values: Any) -> Any:
        return [values] if isinstance(values, int | str | Mapping) else values

    table_columns: ClassVar = COLUMNS

    def probes(self, study: Study) -> Iterator[Probe]:
        if max(self._ks(study.classes)) >= study.classes:
            raise InputError(
                f"expected k below the number of classes, {study.classes}, "
                f"found {max(self._ks(study.classes))}: every flip would land in the top k",
                option="top_k",
            )
        untargeted = {name: each for name, each in study.threats.items() if not each.targeted}
        for name, entry in self._named().items():
            traits = traits_of(entry.measure)
            layer = (entry.layer or self.layer or PIXELS) if traits.reads_layer else PIXELS
            split = entry.split or self.split or ("train" if study.data.has_train else "test")
            if split != "test" and not study.data.has_train:
                raise InputError("the data has no training images; use 'test'", option="split")
            size = entry.size or self.size or traits.size
            arguments = {"measure": entry.measure, "layer": layer, "split": split, "size": size}
            threats: Mapping[Any, Any] = (
                untargeted or study.threats if traits.budgeted else {None: None}
            )
            for model_name, model in study.models.items():
                if layer != PIXELS:
                    model.at(layer)
                for threat_name, threat in threats.items():
                    budgets = threat.eps if threat else (None,)
                    label = Reading(model_name, name, layer, split, threat_name, budgets)
                    yield Probe(
                        label, model_name, probe, arguments | {"threat": threat}, scope="data"
                    )

    def tables(self, results: Results, measured: Measured) -> Mapping[str, pd.DataFrame]:
        return tabulate(
            results, cast(Any, measured), self._ks(len(results.class_names)), self.listed
        )

    def _ks(self, classes: int) -> list[int]:
        return list(dict.fromkeys(self.top_k or [min(PAPERS_K, classes - 1)]))

    def _named(self) -> dict[str, Entry]:
        uses = Counter(each.measure.name for each in self.measures if not each.name)
        named: dict[str, Entry] = {}
        for each in self.measures:
            use = each.measure.name
            name = each.name or (f"{use}[{each.layer}]" if uses[use] > 1 and each.layer else use)
            if name in named or name in BASELINES:
                message = f"the name '{name}' is taken. Give this measure another with 'name'"
                raise InputError(message, option="measures")
            named[name] = each
        return named
