"""Writes a run's tables, images and record as files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.csv

from harness.reporting.results import STORED, Results

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_results(results: Results, folder: Path) -> None:
    stored = folder / STORED
    stored.mkdir()
    for name, table in results.tables.items():
        table.to_parquet(stored / f"{name}.parquet", index=False)
        if not name.startswith("_"):
            write_csv(table, folder / f"{name}.csv")
    trials = enumerate(results.record["trials"])
    for name in ["clean", *(f"trial-{place}" for place, each in trials if not each["failure"])]:
        np.save(stored / f"{name}.npy", results.read_images(name))


def write_record(results: Results, folder: Path) -> None:
    written = (each.relative_to(folder).as_posix() for each in folder.rglob("*") if each.is_file())
    listed = {"tables": list(results.tables), "files": sorted({"run.json", *written})}
    text = json.dumps(results.record | listed, indent=1, ensure_ascii=False)
    (folder / "run.json").write_text(text + "\n", encoding="utf-8")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    table = table.copy()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        column = table[name].astype(object) if table[name].dtype == "category" else table[name]
        risky = [each for each in column.unique() if _looks_like_formula(each)]
        table[name] = column.replace({each: f"'{each}" for each in risky}) if risky else column
    table.columns = [f"'{name}" if _looks_like_formula(name) else name for name in table.columns]
    if len(table) < 10_000:
        table.to_csv(path, index=False)
    else:  # Ten times as fast, at the price of quotes around all text.
        pyarrow.csv.write_csv(pyarrow.Table.from_pandas(table, preserve_index=False), path)


def _looks_like_formula(value: object) -> bool:
    return isinstance(value, str) and value.startswith(FORMULA_STARTS)
