"""Compares two runs image by image, and says what changed in their set-up."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pandas as pd

from harness.records.errors import InputError
from harness.records.schemas import WORST_CASE
from harness.records.wording import eps_text, measure_name, percent
from harness.reporting.leaderboard import leaderboards
from harness.reporting.redaction import to_read
from harness.reporting.results import Results
from harness.suite.privacy.folders import is_path
from harness.tables.paired import holm, paired_test

CLEAN = "clean"
LISTED_IMAGES = 5
# Keys of the suite that cannot change a figure.
INCIDENTAL = ("name", "reports", "expect")

Scores = dict[tuple[str, str], pd.Series]


@dataclass(frozen=True)
class Difference:
    """`table` has a row for each figure that both runs have.

    `lost` are the figures that the later run tried for and did not get. `doubted` are those
    that it doubts and the earlier one did not. `cautions` say what was not compared, and what else
    makes the later run's figures less believable.
    """

    changes: list[str]
    table: pd.DataFrame
    lost: list[str]
    doubted: list[str]
    cautions: list[str]
    failed: bool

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
        lines += ["", *self.cautions, *(f"No figure any more: {each}" for each in self.lost)]
        lines += [f"Now doubted: {each}" for each in self.doubted]
        lines += [
            f"Significant drop: {row.model}, {row.figure}. Images that fell include "
            + ", ".join(map(str, row.fallen_images[:LISTED_IMAGES]))
            for row in self.drops.itertuples()
        ]
        if self.failed:
            lines.append("The later run has failures, so it cannot pass.")
        return "\n".join(lines if self.exit_status else [*lines, "No significant drop."])


def diff(before: str | Path | Results, after: str | Path | Results) -> Difference:
    """Tests each model's clean and worst-case accuracy for a change, corrected for their number."""
    old, new = (run if isinstance(run, Results) else Results.open(run) for run in (before, after))
    old, new = to_read(old), to_read(new)
    _require_same_images(old, new)
    old_scores, new_scores = _scores(old), _scores(new)
    old_rows, new_rows = _headline(old), _headline(new)
    comparable = _comparable_figures(old, new)
    shared = [key for key in old_scores if key in new_scores and key[1] in comparable]
    lost = [
        f"{model}, {figure}: {row.reason}"
        for (model, figure), row in new_rows.items()
        if row.status != "ok" and (model, figure) in old_scores
    ]
    doubted = [
        f"{model}, {figure}: {row.doubts}"
        for (model, figure), row in new_rows.items()
        if row.doubted and (model, figure) in old_scores and not old_rows[model, figure].doubted
    ]
    if not lost and all(figure == CLEAN for _, figure in shared):
        raise InputError(
            f"the runs share no robust figure. {old.folder} has {_contents(old)}, and "
            f"{new.folder} has {_contents(new)}. Names, budgets, norms and targets must match"
        )
    changes = list(_changes(_set_up(old, new), _set_up(new, old)))
    table = _tested(shared, old_scores, new_scores)
    table["doubted"] = [key in new_rows and new_rows[key].doubted for key in shared]
    cautions = [
        f"Not compared: {model}, {figure}"
        for model, figure in old_scores
        if figure != CLEAN and (model, figure) not in shared
    ]
    if old.record["format_version"] != new.record["format_version"]:
        cautions.append("Not compared: the models' weights and code, since the formats differ")
    return Difference(
        changes,
        table,
        lost,
        doubted,
        cautions + _new_doubts(old, new),
        bool(new.record["failures"]),
    )


def _tested(keys: list[tuple[str, str]], old: Scores, new: Scores) -> pd.DataFrame:
    tests = [paired_test(new[key], old[key]) for key in keys]
    corrected = holm([test.p_value for test in tests])
    tests = [test._replace(p_value=p) for test, p in zip(tests, corrected, strict=True)]
    table = pd.DataFrame(keys, columns=["model", "figure"])
    return table.assign(
        before=[old[key].mean() for key in keys],
        after=[new[key].mean() for key in keys],
        **{
            name: [getattr(test, name) for test in tests]
            for name in ("difference", "ci_low", "ci_high", "p_value")
        },
        significant=np.array([test.significant for test in tests], bool),
        fell=[test.only_b for test in tests],
        rose=[test.only_a for test in tests],
        fallen_images=[list(new[k].index[new[k].to_numpy() < old[k].to_numpy()]) for k in keys],
    )


def _in_words(row: Any) -> dict[str, str]:
    return {
        "model": row.model,
        "figure": row.figure,
        "before": percent(row.before),
        "after": percent(row.after) + " doubted" * row.doubted,
        "points": f"{100 * row.difference:+.1f}",
        "95% interval": f"{100 * row.ci_low:+.1f} to {100 * row.ci_high:+.1f}",
        "fell": f"{row.fell:,.5g}",
        "rose": f"{row.rose:,.5g}",
        "p": f"{row.p_value:.2g}",
        "": "" if not row.significant else "DROP" if row.difference < 0 else "rise",
    }


def _require_same_images(old: Results, new: Results) -> None:
    if old.record["data"]["fingerprint"] == new.record["data"]["fingerprint"]:
        return
    causes = _changes(_choice_of_images(old, new), _choice_of_images(new, old))
    why = "; ".join(causes) or "the data's files hold other pixels or labels"
    raise InputError(f"the runs are over different images, so they cannot be paired: {why}")


def _choice_of_images(run: Results, other: Results) -> dict[str, Any]:
    suite = _suite_beside(run, other)
    return {"seed": suite["seed"], "data": suite["data"]}


def _comparable_figures(old: Results, new: Results) -> set[str]:
    """Those under a threat of one name, norm and targets."""

    def meaning(run: Results, name: str) -> object:
        targets = run.samples.loc[run.samples["threat"] == name, "target"].fillna(-1)
        norm = run.headline.loc[run.headline["threat"] == name, "norm"].iloc[0]
        return norm, targets[: run.record["data"]["samples"]].tolist()

    names = set(old.headline["threat"]) & set(new.headline["threat"])
    same = [name for name in names if meaning(old, name) == meaning(new, name)]
    return {CLEAN, *(figure for (_, figure), row in _headline(old).items() if row.threat in same)}


def _new_doubts(old: Results, new: Results) -> list[str]:
    """A figure can hold, or rise, only because it has become wrong."""

    def doubts(run: Results) -> list[tuple[str, str]]:
        rows = [each for board in leaderboards(run, None) for each in board.rows]
        return [(each.model, code) for each in rows for code in each.cautions]

    known = set(doubts(old))
    fresh = dict.fromkeys(each for each in doubts(new) if each not in known)
    return [f"New caution: {model}: {code}" for model, code in fresh]


def _scores(run: Results) -> Scores:
    worst = run.samples[run.samples["attack"] == WORST_CASE].set_index("index")
    targeted = dict(zip(run.headline["threat"], run.headline["targeted"], strict=True))
    scores: Scores = {}
    for (model, threat, eps), rows in worst.groupby(["model", "threat", "eps"], sort=False):
        scores.setdefault((model, CLEAN), rows["clean_correct"])
        scores[model, _figure(threat, eps, targeted[threat])] = rows["robust"]
    return scores


def _headline(run: Results) -> dict[tuple[str, str], Any]:
    rows = run.headline.itertuples()
    return {(row.model, _figure(row.threat, row.eps, row.targeted)): row for row in rows}


def _figure(threat: str, eps: float, targeted: bool) -> str:
    return f"{threat} {eps_text(eps)}" + f" ({measure_name(True)})" * targeted


def _contents(run: Results) -> str:
    rows = run.headline[run.headline["status"] == "ok"]
    figures = dict.fromkeys(map(_figure, rows["threat"], rows["eps"], rows["targeted"]))
    return f"{', '.join(rows['model'].unique())} at {', '.join(figures)}" if figures else "none"


def _set_up(run: Results, other: Results) -> dict[str, Any]:
    suite = {key: each for key, each in _suite_beside(run, other).items() if key not in INCIDENTAL}
    # Each format takes its fingerprints in its own way.
    if run.record["format_version"] == other.record["format_version"]:
        suite["models"] = {
            name: entry | {"weights or code": run.record["models"][name]["fingerprint"][:8]}
            for name, entry in suite["models"].items()
        }
    return suite | {key: run.record[key] for key in ("versions", "hardware")}


def _suite_beside(run: Results, other: Results) -> Any:
    """The run's suite, less what differs only because the other is of another release."""
    at_default = set(run.record.get("at_default", ()))

    def pruned(own: Any, theirs: Any, path: str) -> Any:
        if isinstance(own, list) and isinstance(theirs, list) and len(own) == len(theirs):
            return [pruned(each, theirs[at], f"{path}{at}.") for at, each in enumerate(own)]
        if run.record["format_version"] == 1 and _is_absolute_form(own, theirs):
            return theirs
        if not (isinstance(own, Mapping) and isinstance(theirs, Mapping)):
            return own
        return {
            key: pruned(each, theirs.get(key), f"{path}{key}.")
            for key, each in own.items()
            if key in theirs or f"{path}{key}" not in at_default
        }

    return pruned(run.record["suite"], other.record["suite"], "")


def _is_absolute_form(absolute: Any, written: Any) -> bool:
    """Format 1 made every path absolute, and does not say where the suite was."""
    if not (isinstance(absolute, str) and isinstance(written, str) and is_path(absolute)):
        return False
    parts = tuple(part for part in PureWindowsPath(written).parts if part not in ("..", "~"))
    return bool(parts) and PureWindowsPath(absolute).parts[-len(parts) :] == parts


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], path: str = "") -> Iterator[str]:
    for key in {**old, **new}:
        if key not in old or key not in new:
            yield f"{path}{key}: {'added' if key in new else 'removed'}"
        elif isinstance(old[key], Mapping) and isinstance(new[key], Mapping):
            yield from _changes(old[key], new[key], f"{path}{key}.")
        elif old[key] != new[key]:
            yield f"{path}{key}: {old[key]} → {new[key]}"
