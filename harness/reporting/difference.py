"""What `diff` found: as a table, in words and as an exit status."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from harness.records.wording import percent, points, with_spread

LISTED_IMAGES = 5


@dataclass(frozen=True)
class Difference:
    """`table` has a row for each figure that both runs have. Its `minor` rows are of single seeds
    and checkpoints, and the text has them only where they changed.

    `lost` are the figures that the later run tried for and did not get. `doubted` are those
    that it doubts and the earlier one did not. `cautions` say what was not compared, and what else
    makes the later run's figures less believable. `floors` gives both ends of each figure for
    which either run has a proof. Where the samples differ, the table is over the `shared_images`.
    """

    changes: list[str]
    table: pd.DataFrame
    lost: list[str]
    doubted: list[str]
    cautions: list[str]
    failed: bool
    floors: list[str] = field(default_factory=list)
    shared_images: int | None = None

    @property
    def drops(self) -> pd.DataFrame:
        return self.table[self.table["significant"] & (self.table["difference"] < 0)]

    @property
    def exit_status(self) -> int:
        return 3 if self.failed else 1 if self.lost or self.doubted or len(self.drops) else 0

    @property
    def text(self) -> str:
        lines = ["Changes in the set-up:" if self.changes else "The set-up is the same."]
        lines += [f"  {change}" for change in self.changes]
        lines += _table_lines(self.table)
        if self.floors:
            scope = ", each over all the images of its run" * bool(self.shared_images)
            lines += [
                "",
                f"With proofs{scope}, before → after:",
                *(f"  {each}" for each in self.floors),
            ]
        lines += ["", *self.cautions, *(f"No figure any more: {each}" for each in self.lost)]
        lines += [f"Now doubted: {each}" for each in self.doubted]
        lines += [
            f"Not settled: {row.model}, {row.figure} fell by {points(-row.difference)} points, "
            "which may be the luck of training. More seeds would help."
            for row in self.table.itertuples()
            if row.needs_seeds and row.difference < 0
        ]
        lines += [
            f"Significant drop: {row.model}, {row.figure}."
            + " Images that fell include " * bool(row.fallen_images)
            + ", ".join(map(str, row.fallen_images[:LISTED_IMAGES]))
            for row in self.drops.itertuples()
        ]
        if self.failed:
            lines.append("The later run has failures, so it cannot pass.")
        scope = f" on the {self.shared_images:,} shared images" if self.shared_images else ""
        return "\n".join(lines if self.exit_status else [*lines, f"No significant drop{scope}."])


def _table_lines(table: pd.DataFrame) -> list[str]:
    rows = [row for row in table.itertuples() if row.significant or not row.minor]
    lines = []
    if rows:
        shown = pd.DataFrame(map(_in_words, rows))
        has_seeds = any(row.seeds_before + row.seeds_after > 2 for row in rows)
        shown = shown if has_seeds else shown.drop(columns="seeds")
        lines += ["", *map(str.rstrip, shown.to_string(index=False).splitlines())]
    if more := len(table) - len(rows):
        lines.append(f"Figures of single seeds or checkpoints with no significant change: {more:,}")
    return lines


def _in_words(row: Any) -> dict[str, str]:
    return {
        "model": row.model,
        "seeds": " → ".join(map(str, dict.fromkeys((row.seeds_before, row.seeds_after)))),
        "figure": row.figure,
        "before": with_spread(percent(row.before), row.sd_before),
        "after": with_spread(percent(row.after), row.sd_after) + " doubted" * row.doubted,
        "points": f"{100 * row.difference:+z.1f}",
        "95% interval": f"{100 * row.ci_low:+.1f} to {100 * row.ci_high:+.1f}",
        "fell": _count(row.fell),
        "rose": _count(row.rose),
        "p": f"{row.p_value:.2g}",
        "": "" if not row.significant else "DROP" if row.difference < 0 else "rise",
    }


def _count(images: float) -> str:
    return "–" if np.isnan(images) else f"{images:,.2f}".rstrip("0").rstrip(".")
