"""A suite with every name resolved and every option validated."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt

from harness.components.configured import Configured
from harness.components.options import ExistingPath, Options
from harness.components.registry import Registry
from harness.data.selection import Selection
from harness.records.errors import Key
from harness.suite.entries import ModelEntry
from harness.suite.expectations import Expectation
from harness.suite.metrics import Metric, MetricGate
from harness.suite.spelling import Speller
from harness.suite.written import SuiteFile
from harness.threats.threat import Threat
from harness.threats.union import Union


class Header(Options):
    name: Annotated[str, Field(min_length=1)] | None = None
    seed: NonNegativeInt = 0
    plugins: tuple[ExistingPath, ...] = ()
    # Seconds after which one unit is stopped.
    time_limit: Annotated[float, Field(gt=0, le=1e8)] = 12 * 3600


@dataclass(frozen=True)
class Suite:
    """Entries with a problem are left out, and the problem is noted in `file`."""

    file: SuiteFile
    registry: Registry
    header: Header
    source: Configured | None
    selection: Selection
    models: Mapping[str, ModelEntry]
    threats: Mapping[str, Threat]
    attacks: Mapping[str, Configured]
    certificates: Mapping[str, Configured]
    analyses: Mapping[str, Configured]
    reports: Mapping[str, Configured]
    metrics: Mapping[str, Metric]
    expect: tuple[Expectation | MetricGate, ...]
    # A sweep's entries are blamed on the block that they came from.
    origins: Mapping[tuple[str, str], Key]
    # The blocks' entries after sweeps, with their placeholders.
    written: Mapping[str, Any]

    def blame(self, block: str, name: str) -> AbstractContextManager[None]:
        return self.file.blame(*self.origins[block, name])

    @property
    def name(self) -> str:
        return self.header.name or (self.file.path.stem if self.file.path else "suite")

    @property
    def seed(self) -> int:
        return self.header.seed

    @property
    def unions(self) -> dict[str, Union]:
        return {name: each for name, each in self.threats.items() if isinstance(each, Union)}

    @property
    def searched_threats(self) -> dict[str, Threat]:
        return {name: each for name, each in self.threats.items() if not isinstance(each, Union)}

    @property
    def figure_gates(self) -> list[Expectation]:
        return [each for each in self.expect if isinstance(each, Expectation)]

    @property
    def metric_gates(self) -> list[MetricGate]:
        return [each for each in self.expect if isinstance(each, MetricGate)]

    def as_written(self) -> dict[str, Any]:
        """For the record: every default filled in, and paths and placeholders as spelt."""
        spelt = self.speller().spelt(self.as_run())
        # A plugin's default may be a secret too.
        return dict(self.file.secrets.taken_out_of(spelt))

    def speller(self) -> Speller:
        return Speller(
            {**self.file.values, **self.written}, self.file.environment, self.file.folder
        )

    def as_run(self) -> dict[str, Any]:
        """With absolute paths, secrets and the environment's values, so not for any output."""
        assert self.source is not None
        return {
            **self.header.model_dump(mode="json"),
            "name": self.name,
            "data": self.source.as_written() | self.selection.model_dump(mode="json"),
            **{
                block: {name: each.as_written() for name, each in getattr(self, block).items()}
                for block in ("threats", "models", "attacks", "certificates", "analyses", "reports")
            },
            "metrics": {name: each.model_dump(mode="json") for name, each in self.metrics.items()},
            "expect": [each.model_dump(mode="json") for each in self.expect],
        }
