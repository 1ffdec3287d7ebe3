"""What a run produced. Reading it needs no model and no torch."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.errors import InputError
from harness.output.migrations import migrated

FORMAT_VERSION = 2
WORST_CASE = "worst-case"
STORED = "stored"


class Trial(NamedTuple):
    """One attack on one model under one threat and budget. A minimal attack's eps is None."""

    model: str
    threat: str
    attack: str
    eps: float | None


@dataclass
class Results:
    """`record` is run.json. Within a block of `samples`, row i is image i of the image arrays."""

    record: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    read_images: Callable[[str], NDArray[np.float32]]
    folder: Path

    @classmethod
    def open(cls, folder: str | Path) -> "Results":
        folder = Path(folder)
        try:
            record = json.loads((folder / "run.json").read_bytes())
            require_known_format(record["format_version"], folder)
            tables = {
                name: pd.read_parquet(folder / STORED / f"{name}.parquet")
                for name in record["tables"]
            }
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder} is not the whole output folder of a run: {error}") from None
        tables = migrated(record, tables)
        return cls(record, tables, lambda name: _mapped(folder / STORED / f"{name}.npy"), folder)

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.tables[name]

    @property
    def summary(self) -> pd.DataFrame:
        return self.tables["summary"]

    @property
    def samples(self) -> pd.DataFrame:
        return self.tables["samples"]

    @property
    def findings(self) -> pd.DataFrame:
        return self.tables["findings"]

    @property
    def headline(self) -> pd.DataFrame:
        """The summary's worst-case rows."""
        return self.summary[self.summary["attack"] == WORST_CASE]

    @property
    def class_names(self) -> list[str]:
        return list(self.record["data"]["class_names"])

    @cached_property
    def trials(self) -> list[Trial]:
        """Every trial that was tried. The column `trial` of `samples` counts along this list."""
        return [Trial(*(each[name] for name in Trial._fields)) for each in self.record["trials"]]

    def clean_images(self) -> NDArray[np.float32]:
        """The first attacked images, as many as the run kept."""
        return self.read_images("clean")

    def adversarial_images(self, trial: Trial) -> NDArray[np.float32]:
        """What a trial that did not fail made of `clean_images`."""
        return self.read_images(f"trial-{self.trials.index(trial)}")

    @property
    def exit_status(self) -> int:
        return 3 if self.record["failures"] else 1 if self.record["missed"] else 0

    def __repr__(self) -> str:
        return f"<Results in {self.folder}: {', '.join(self.tables)}>"


def require_known_format(version: int, folder: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade adversarial-harness to use it"
        )


def _mapped(path: Path) -> NDArray[np.float32]:
    try:
        images: NDArray[np.float32] = np.load(path, mmap_mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"the run's stored images cannot be read: {error}") from None
    return images
