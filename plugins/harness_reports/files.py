"""Figures and adversarial images, each in a file of its own."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import PositiveInt

from harness import Figure, Results, Section
from harness.reporting import WORST_CASE, Trial, as_saved, threat_terms, write_csv
from harness_reports.drawing import as_image, figure_bytes
from harness_reports.gallery import kept_successes, parameters_of

LONGEST_NAME = 100
FACTS = ["index", "label", "prediction", "distance", "survives_8bit"]


def figures(
    results: Results,
    sections: list[Section],
    folder: Path,
    *,
    formats: tuple[Literal["pdf", "svg", "png"], ...] = ("pdf", "svg"),
) -> None:
    """figures/: every figure of the report, as PDF and SVG."""
    found = [block for each in sections for block in each.blocks if isinstance(block, Figure)]
    (folder / "figures").mkdir()
    for number, figure in enumerate(found, 1):
        for file_format in formats:
            path = folder / "figures" / f"{_file_name(number, figure.title)}.{file_format}"
            path.write_bytes(figure_bytes(figure, file_format))


def npz(results: Results, sections: list[Section], folder: Path) -> None:
    """npz/: each attack's successful images, exactly as they were judged."""
    (folder / "npz").mkdir()
    for name, trial, rows, images in _successes(results):
        arrays: dict[str, Any] = {
            "adversarial": images,
            "clean": results.clean_images()[rows["position"]],
            **{column: rows[column].to_numpy() for column in FACTS},
            **trial._replace(eps=rows["eps"].iloc[0])._asdict(),
        }
        if len(parameters := parameters_of(results, trial)):
            arrays["parameters"] = parameters.reindex(rows["index"]).to_numpy()
            arrays["parameter_names"] = parameters.columns.to_numpy(str)
        np.savez_compressed(folder / "npz" / f"{name}.npz", **arrays)


def png(results: Results, sections: list[Section], folder: Path, *, most: PositiveInt = 20) -> None:
    """png/: up to `most` of each attack's successful images, with each one's verdict as saved."""
    (folder / "png").mkdir()
    listed = []
    for name, trial, rows, images in _successes(results, most):
        (folder / "png" / name).mkdir()
        if results.record["format_version"] > 1:  # Earlier runs judged the plain rounding.
            norm = results.summary.loc[results.summary["threat"] == trial.threat, "norm"].iloc[0]
            clean, eps = results.clean_images()[rows["position"]], rows["eps"].iloc[0]
            images = as_saved(images, clean, norm, eps, is_minimal=trial.eps is None)
        for row, pixels in zip(rows.to_dict("records"), images, strict=True):
            file = f"{name}/{row['index']}.png"
            as_image(pixels).save(folder / "png" / file)
            listed.append((file, *trial, row["index"], row["label"], row["survives_8bit"]))
    columns = ["file", *Trial._fields, "index", "label", "adversarial_as_saved"]
    write_csv(pd.DataFrame(listed, columns=columns), folder / "png" / "images.csv")


def _successes(
    results: Results, most: int | None = None
) -> Iterator[tuple[str, Trial, pd.DataFrame, NDArray[Any]]]:
    """A minimal attack's successes are those within the threat's largest budget."""
    broken, trials, terms = kept_successes(results), results.trials, threat_terms(results)
    found = pd.concat([broken[broken["attack"] != WORST_CASE], _counterexamples(results, broken)])
    for place, rows in found.groupby("trial"):
        trial, rows = trials[place], rows[rows["eps"] == rows["eps"].max()][:most]
        budget = "" if trial.eps is None else terms[trial.threat].budget(trial.eps)
        name = _file_name(place, " ".join([*trial[:3], budget]))
        yield name, trial, rows, results.adversarial_images(trial)[rows["position"]]


def _counterexamples(results: Results, broken: pd.DataFrame) -> pd.DataFrame:
    """The images that a certificate alone broke, for which the worst case's row speaks."""
    trials = results.trials
    places = [at for at, each in enumerate(trials) if each.attack not in results.record["attacks"]]
    alone = broken if places else broken[:0]
    # An attack's row comes before the worst case's, a budget before a larger one, and a union last.
    alone = alone.drop_duplicates(["model", "threat", "position"])
    return alone[alone["trial"].isin(places)].drop_duplicates(["trial", "position"])


def _file_name(number: int, title: str) -> str:
    """The number keeps apart names that differ only in what a file name cannot hold."""
    words = re.sub(r"[^a-z0-9.]+", "-", title.lower())[:LONGEST_NAME].strip("-.")
    return f"{number:02}-{words}"
