"""Pages from a run's tables after a change, which cost no run of their own."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd

from harness import Figure, Section, Table
from harness_compare.sections import classes, comparisons, transfer
from harness_reports.attack_table import attack_table
from harness_reports.charts import charts
from harness_reports.gallery import gallery
from harness_reports.page import html

LONG = "resnet_" + "wide28x10" * 9
PHOTO = np.random.default_rng(0).random((8, 8, 3))
AWKWARD = Section(
    f"About {LONG}",
    [
        *(
            Table(f"{count} columns", pd.DataFrame({f"column{n}": [1234.5] for n in range(count)}))
            for count in (11, 16, 40)
        ),
        Figure("A line", lambda canvas: canvas.subplots().plot([1, 2])),
        Figure("A photograph", lambda canvas: canvas.subplots().imshow(PHOTO)),
    ],
    details=["Folded words"],
)


def with_page(results, folder, *more, **options):
    makers = charts, attack_table, comparisons, transfer, classes, gallery
    html(results, [*(s for maker in makers for s in maker(results)), *more], folder, **options)
    return replace(results, folder=folder)


def with_long_names(results, *names):
    record, renamed = json.dumps(results.record), {name: f"{LONG}_{name}" for name in names}
    for name, long in renamed.items():
        record = record.replace(f'"{name}"', f'"{long}"')
    tables = {title: table.replace(renamed) for title, table in results.tables.items()}
    return replace(results, record=json.loads(record), tables=tables)


def with_images(results, count):
    """Each block of `samples` is drawn from its own rows, and the run keeps its first images."""
    had, generator = results.record["data"]["samples"], np.random.default_rng(0)
    drawn = np.concatenate([np.arange(had), generator.integers(had, size=count - had)])
    starts = np.arange(0, len(results.samples), had)
    samples = results.samples.iloc[(starts[:, None] + drawn).ravel()].reset_index(drop=True)
    samples["index"] = np.tile(np.arange(count), len(starts))
    record = results.record | {"data": results.record["data"] | {"samples": count}}
    return replace(results, record=record, tables=results.tables | {"samples": samples})
