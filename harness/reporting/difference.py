"""Compares two runs image by image."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from harness.records.errors import InputError
from harness.records.schemas import WORST_CASE
from harness.records.wording import ThreatTerms, measure_name, percent
from harness.reporting.boards import Score
from harness.reporting.leaderboard import leaderboards, threat_terms
from harness.reporting.pairing import pair_images
from harness.reporting.redaction import to_read
from harness.reporting.results import Results
from harness.reporting.set_up_changes import changed_threats, changes_of_data, set_up_changes
from harness.tables.paired import holm, paired_test

CLEAN = "clean"
LISTED_IMAGES = 5
ONLY_A_SHARE = "the samples differ, and with no attack a run stores only the share over its own"

# A model and the name of one of its figures.
Key = tuple[str, str]


@dataclass(frozen=True)
class Difference:
    """`table` has a row for each figure that both runs have.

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
        if len(self.table):
            shown = pd.DataFrame(map(_in_words, self.table.itertuples()))
            lines += ["", *map(str.rstrip, shown.to_string(index=False).splitlines())]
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
            f"Significant drop: {row.model}, {row.figure}."
            + " Images that fell include " * bool(row.fallen_images)
            + ", ".join(map(str, row.fallen_images[:LISTED_IMAGES]))
            for row in self.drops.itertuples()
        ]
        if self.failed:
            lines.append("The later run has failures, so it cannot pass.")
        scope = f" on the {self.shared_images:,} shared images" if self.shared_images else ""
        return "\n".join(lines if self.exit_status else [*lines, f"No significant drop{scope}."])


@dataclass(frozen=True)
class _Figure:
    """`images` has each image's score, unless the run stored only the `share`."""

    threat: str | None
    share: float
    images: "pd.Series[float] | None"
    doubts: str = ""
    # Follows its name in the table.
    basis: str = ""

    def at(self, places: NDArray[np.int64]) -> "_Figure":
        if self.images is None:
            return self
        images = self.images.iloc[places]
        is_whole = len(images) == len(self.images)
        return replace(self, images=images, share=self.share if is_whole else images.mean())


class _Run:
    """A run's figures by name, at these `places` of its sample. A floor is a figure of its own."""

    def __init__(
        self, results: Results, terms: Mapping[str, ThreatTerms], places: NDArray[np.int64]
    ) -> None:
        self.results = results
        self.rows: dict[Key, Any] = {}
        self.figures: dict[Key, _Figure] = {}
        # Why a figure that was asked for is missing.
        self.missing: dict[Key, str] = {}
        worst = results.samples[results.samples["attack"] == WORST_CASE].set_index("index")
        blocks = dict(iter(worst.groupby(["model", "threat", "eps"], sort=False)))
        for row in results.headline.itertuples():
            name = terms[row.threat].label(row.eps) + f" ({measure_name(True)})" * row.targeted
            self.rows[row.model, name] = row
            self._add(row, name, blocks.get((row.model, row.threat, row.eps)))
        self.figures = {key: each.at(places) for key, each in self.figures.items()}

    def _add(self, row: Any, name: str, images: pd.DataFrame | None) -> None:
        if images is None:
            self.missing[row.model, name] = row.reason
        else:
            clean = _Figure(None, row.clean_accuracy, images["clean_correct"])
            self.figures[row.model, CLEAN] = clean
            robust = _Figure(row.threat, row.robust_accuracy, images["robust"], row.doubts)
            self.figures[row.model, name] = robust
        score = Score.of(row)
        if score.proved:
            self.figures.setdefault((row.model, CLEAN), _Figure(None, row.clean_accuracy, None))
        for is_statistical, kind in enumerate((" proved", ", the smoothed classifier's floor")):
            key = row.model, name + kind
            if score.proved and score.statistical == is_statistical:
                proved = None if images is None else images["certified"].astype(float)
                basis = f" (statistical, alpha {score.alpha:.3g})" * score.statistical
                self.figures[key] = _Figure(row.threat, score.floor, proved, basis=basis)
            elif not score.proved and "certificates" in self.results.tables:
                self.missing[key] = "no certificate gave a floor: see certificates.csv"

    @property
    def contents(self) -> str:
        keys = [key for key in self.figures if key[1] != CLEAN]
        models, names = (", ".join(dict.fromkeys(key[at] for key in keys)) for at in (0, 1))
        return f"{self.results.folder} has " + (f"{models} at {names}" if keys else "none")


def diff(before: str | Path | Results, after: str | Path | Results) -> Difference:
    """Tests each clean, worst-case and proved accuracy for a change, corrected for their number."""
    first, second = (
        to_read(run if isinstance(run, Results) else Results.open(run)) for run in (before, after)
    )
    pairing = pair_images(first, second, changes_of_data(first, second))
    changed, terms = changed_threats(pairing), threat_terms(second)
    unchanged = {name: each for name, each in terms.items() if name not in changed}
    old = _Run(first, threat_terms(first) | unchanged, pairing.in_old)
    new = _Run(second, terms, pairing.in_new)

    def obstacle(key: Key) -> str:
        if (figure := old.figures[key]).threat in changed:
            return f"the threat changed: {changed[figure.threat]}"
        is_share = figure.images is None or new.figures.get(key, figure).images is None
        return ONLY_A_SHARE if is_share and not pairing.is_whole else ""

    obstacles = {key: obstacle(key) for key in old.figures}
    shared = [key for key, why in obstacles.items() if key in new.figures and not why]
    lost = [
        f"{', '.join(key)}{old.figures[key].basis}: {why}"
        for key, why in new.missing.items()
        if key in old.figures
    ]
    doubted = [
        f"{', '.join(key)}: {each.doubts}"
        for key, each in new.figures.items()
        if each.doubts and key in old.figures and not old.figures[key].doubts
    ]
    if not lost and all(figure == CLEAN for _, figure in shared):
        raise InputError(
            f"the runs share no robust figure. {old.contents}, and {new.contents}. Names, budgets, "
            "norms, targets, access, queries and options must match"
            + "".join(f". Changed: {how}" for how in dict.fromkeys(changed.values()))
            + f". Not compared, since {ONLY_A_SHARE}" * (ONLY_A_SHARE in obstacles.values())
        )
    cautions = [
        f"Not compared: {', '.join(key)}{each.basis}"
        + f", since {obstacles[key]}" * bool(obstacles[key])
        for key, each in old.figures.items()
        if each.threat and key not in shared
    ]
    if first.record["format_version"] != second.record["format_version"]:
        cautions.append("Not compared: the models' weights and code, since the formats differ")
    return Difference(
        [*set_up_changes(first, second), *pairing.changes()],
        _tested(shared, old, new, len(pairing)),
        lost,
        doubted,
        [*pairing.cautions(), *cautions, *_new_doubts(first, second)],
        bool(second.record["failures"]),
        _floors(old, new, changed),
        None if pairing.is_whole else len(pairing),
    )


def _tested(keys: list[Key], old: _Run, new: _Run, count: int) -> pd.DataFrame:
    pairs = [(old.figures[key], new.figures[key]) for key in keys]
    fallen = [_fallen(*pair) for pair in pairs]
    tests = [paired_test(*_paired(*pair, count)[::-1]) for pair in pairs]
    corrected = holm([test.p_value for test in tests])
    tests = [test._replace(p_value=p) for test, p in zip(tests, corrected, strict=True)]
    names = [(model, figure + new.figures[model, figure].basis) for model, figure in keys]
    is_paired = [each is not None for each in fallen]
    return pd.DataFrame(names, columns=["model", "figure"]).assign(
        before=[each.share for each, _ in pairs],
        after=[each.share for _, each in pairs],
        **{
            name: [getattr(test, name) for test in tests]
            for name in ("difference", "ci_low", "ci_high", "p_value")
        },
        significant=np.array([test.significant for test in tests], bool),
        fell=np.where(is_paired, [test.only_b for test in tests], np.nan),
        rose=np.where(is_paired, [test.only_a for test in tests], np.nan),
        fallen_images=[each or [] for each in fallen],
        doubted=[bool(each.doubts) for _, each in pairs],
    )


def _paired(old: _Figure, new: _Figure, count: int) -> tuple[Any, Any]:
    """Where only a share is known, the pairing with the least overlap keeps the test cautious."""
    if old.images is not None and new.images is not None:
        return old.images.to_numpy(), new.images.to_numpy()
    places = np.arange(count)
    return places < round(old.share * count), places[::-1] < round(new.share * count)


def _fallen(old: _Figure, new: _Figure) -> list[int] | None:
    if old.images is None or new.images is None:
        return None
    return list(new.images.index[new.images.to_numpy() < old.images.to_numpy()])


def _floors(old: _Run, new: _Run, changed: Mapping[str, str]) -> list[str]:
    lines = []
    for key, row in new.rows.items():
        if key in old.rows and row.threat not in changed:
            scores = Score.of(old.rows[key]), Score.of(row)
            if any(each.proved for each in scores):
                ends = [s.bounds + s.mark + " (no proof)" * (not s.proved) for s in scores]
                change = f"{ends[0]}, as before" if ends[0] == ends[1] else " → ".join(ends)
                lines.append(f"{', '.join(key)}: {change}")
    return lines


def _in_words(row: Any) -> dict[str, str]:
    return {
        "model": row.model,
        "figure": row.figure,
        "before": percent(row.before),
        "after": percent(row.after) + " doubted" * row.doubted,
        "points": f"{100 * row.difference:+.1f}",
        "95% interval": f"{100 * row.ci_low:+.1f} to {100 * row.ci_high:+.1f}",
        "fell": _count(row.fell),
        "rose": _count(row.rose),
        "p": f"{row.p_value:.2g}",
        "": "" if not row.significant else "DROP" if row.difference < 0 else "rise",
    }


def _count(images: float) -> str:
    return "–" if np.isnan(images) else f"{images:,.5g}"


def _new_doubts(old: Results, new: Results) -> list[str]:
    """A figure can hold, or rise, only because it has become wrong."""

    def doubts(run: Results) -> list[tuple[str, str]]:
        rows = [each for board in leaderboards(run, None) for each in board.rows]
        return [(each.model, code) for each in rows for code in each.cautions]

    known = set(doubts(old))
    fresh = dict.fromkeys(each for each in doubts(new) if each not in known)
    return [f"New caution: {model}: {code}" for model, code in fresh]
