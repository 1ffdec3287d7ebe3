"""What a run produced. Reading it needs no model and no torch."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow
from numpy.typing import NDArray

from harness.records.errors import InputError
from harness.records.schemas import FORMAT_VERSION, WORST_CASE, Trial
from harness.reporting.migrations import migrated
from harness.reporting.stored_images import copied_images
from harness.reporting.swapping import RECORD, finish_abandoned_swap, open_in_run, run_stamp

STORED = "stored"


@dataclass(frozen=True)
class Results:
    """`record` is run.json. Within a block of `samples`, row i is image i of the image arrays."""

    record: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    read_images: Callable[[str], NDArray[np.float32]]
    folder: Path

    @classmethod
    def open(cls, folder: str | Path) -> "Results":
        """The run that is in the folder now. It keeps its images when a later run replaces it."""
        folder = Path(folder)
        finish_abandoned_swap(folder)
        while True:  # Again, if another run took the folder meanwhile.
            stamp = run_stamp(folder)
            try:
                results = cls._read(folder)
            except InputError:
                if run_stamp(folder) == stamp:
                    raise
            else:
                if run_stamp(folder) == stamp:
                    return results

    @classmethod
    def _read(cls, folder: Path) -> "Results":
        try:
            with open_in_run(folder, RECORD) as file:
                record = json.load(file)
            require_known_format(record["format_version"], folder)
            tables = {name: _read_table(folder, name) for name in record["tables"]}
            trials = [f"trial-{place}" for place in range(len(record["trials"]))]
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder} is not the whole output folder of a run: {error}") from None
        record, tables = migrated(record, tables)
        read_images = copied_images(
            ["clean", *trials], lambda name: open_in_run(folder, f"{STORED}/{name}.npy")
        )
        return cls(record, tables, read_images, folder)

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


def _read_table(folder: Path, name: str) -> pd.DataFrame:
    with open_in_run(folder, f"{STORED}/{name}.parquet") as file:
        content = pyarrow.allocate_buffer(os.fstat(file.fileno()).st_size)
        file.readinto(content)
    # Arrow's threads can abort the process at its exit if they hold anything of Python's.
    return pd.read_parquet(pyarrow.BufferReader(content))
