"""What the report shows of comparisons, transfer and classes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from harness import Results, Section, Table
from harness.reporting import Block, Paragraph, by_recipe, measure_name, points, threat_terms

MOST_CLASSES = 16


def comparisons(results: Results) -> Iterator[Section]:
    """Which differences between models are real."""
    rows = _figures(results := by_recipe(results), "comparisons")
    if rows.empty:
        return
    scores = results.headline.set_index(["threat", "eps", "model"])["robust_accuracy"]
    a, b = (
        scores.reindex(pd.MultiIndex.from_frame(rows[["threat", "eps", side]])).to_numpy()
        for side in ("model_a", "model_b")
    )
    rows = rows.iloc[np.lexsort((-np.minimum(a, b), -np.maximum(a, b)))]
    ahead = rows["difference"] >= 0
    low = rows["ci_low"].where(ahead, -rows["ci_high"])
    high = rows["ci_high"].where(ahead, -rows["ci_low"])
    shown = pd.DataFrame(
        {
            "ahead": rows["model_a"].where(ahead, rows["model_b"]),
            "behind": rows["model_b"].where(ahead, rows["model_a"]),
            "points": rows["difference"].abs().map(points),
            "95% interval": list(map("{} to {}".format, low.map(points), high.map(points))),
            "p": ["< 0.001" if p < 0.001 else f"{p:.3f}" for p in rows["p_value"]],
            "verdict": rows["verdict"].mask(rows["significant"], "a real difference"),
        }
    )
    tables = [
        Table(f"Each pair, {title}", own, {}, ("ahead", "behind"), **view)
        for title, view, own in _views(results, rows, shown)
    ]
    text = (
        "Every model sees the same images, so each pair is tested on the images where the two "
        "differ (McNemar’s exact test). "
    )
    if "recipes" in results.tables:
        text += (
            "A recipe’s test counts the spread between its seeds too, and a single model beside "
            "it is taken to vary as much. "
        )
    if any("curve" in each for each in results.record["models"].values()):
        text += "Of a curve only the leaderboard’s checkpoints are listed. "
        text += "Each p is corrected for all the pairs that could be made; the intervals are not."
    else:
        text += f"Each p is corrected for all {len(rows):,} comparisons of this run; "
        text += "the intervals are not."
    yield Section("Are the differences real?", [text, *_left_out(results), *tables], order=25)


def transfer(results: Results) -> Iterator[Section]:
    """How well each model's adversarial images fool the others."""
    rows = _figures(results, "transfer")
    if rows.empty:
        return
    own = _figures(results, "summary")
    own = own[own["attack"].isin(rows["attack"]) & own["model"].isin(rows["source"])]
    rows = pd.concat([rows, own.assign(source=own["model"])], ignore_index=True)
    models, terms, blocks = list(results.record["models"]), threat_terms(results), list[Block]()
    failed = pd.concat(
        table[(table["status"] == "failed") & table["attack"].isin(rows["attack"])]
        for table in (results.summary, results["transfer"])
    )
    for title, view, each in _views(results, rows, rows):
        caveat = "These successes count in the worst case."
        if terms[view["threat"]].access != "gradients":
            caveat = "They do not count in the worst case: this attacker has no other model."
        if ((failed["threat"] == view["threat"]) & (failed["eps"] == view["eps"])).any():
            caveat += " Some work failed here, so a cell may be empty or too low."
        blocks.append(Paragraph(caveat, **view))
        rates = each.groupby(["source", "model"])["success_rate"].max()
        sources = [name for name in models if name in set(each["source"])]
        matrix = _matrix("made for", sources, rates.unstack().reindex(sources, columns=models))
        blocks.append(Table(f"Success, {title}", matrix, {}, ("made for",), True, **view))
    text = (
        "Images made for the model of a row, tried on the model of a column: the share of that "
        "model’s correct images that the best attack breaks. A column whose largest share is off "
        "the diagonal was attacked badly on its own."
    )
    yield Section("Transfer", [text, *blocks], order=30, follows_threat=True)


def classes(results: Results) -> Iterator[Section]:
    """Accuracy for each class, and the worst class."""
    rows = results.tables.get("classes")
    if rows is None or rows.empty:
        return
    names, models = np.array(results.class_names), list(results.record["models"])

    def by_class(each: pd.DataFrame, column: str) -> pd.DataFrame:
        shares = each.set_index(["class", "model"])[column].unstack()
        listed = np.sort(shares.mean(axis=1).nsmallest(MOST_CLASSES).index)
        return _matrix("class", names[listed], shares.reindex(listed, columns=models))

    text = "Each class has only some of the images, so its figures are less sure than the headline."
    if rows["class"].nunique() > MOST_CLASSES:
        text += f" Each table lists its {MOST_CLASSES} weakest classes; classes.csv has them all."
    blocks: list[Block | str] = [text, *_left_out(results)]
    threats, headline = results.record["suite"]["threats"], results.headline
    doubted = (
        headline[headline["doubted"]].groupby(["threat", "eps"])["model"].agg(", ".join).to_dict()
    )
    for title, view, each in _views(results, rows, rows):
        measure = measure_name(bool(threats[view["threat"]]["target"]))
        worst = _worst_classes(each[each["worst"]], measure)
        formats = dict.fromkeys((measure, "clean accuracy"), ".1%")
        if models_in_doubt := doubted.get((view["threat"], view["eps"])):
            title += f" (doubted: {models_in_doubt})"
        blocks.append(Table(f"The worst class, {title}", worst, formats, **view))
        heading = f"{measure.capitalize()} by class, {title}"
        blocks.append(Table(heading, by_class(each, "robust_accuracy"), matrix=True, **view))
    clean = by_class(rows.drop_duplicates(["model", "class"]), "clean_accuracy")
    yield Section("Classes", [*blocks, Table("Clean accuracy by class", clean, matrix=True)], 35)


def _worst_classes(rows: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Of classes that tie, the first is shown."""
    first = rows.drop_duplicates("model")
    ties = first["model"].map(rows["model"].value_counts()) - 1
    return pd.DataFrame(
        {
            "model": first["model"],
            "class": first["class_name"] + [f" (tied with {n} more)" if n else "" for n in ties],
            measure: first["robust_accuracy"],
            "clean accuracy": first["clean_accuracy"],
            "images": first["samples"],
        }
    )


def _left_out(results: Results) -> Iterator[Paragraph]:
    rows = results.headline[results.headline["status"] != "ok"]
    for _, view, each in _views(results, rows, rows):
        models = ", ".join(each["model"] + " (" + each["status"] + ")")
        yield Paragraph(f"Left out, for lack of a figure: {models}.", **view)


def _figures(results: Results, name: str) -> pd.DataFrame:
    rows = results.tables.get(name)
    return pd.DataFrame() if rows is None else rows[rows["status"] == "ok"]


def _views(
    results: Results, rows: pd.DataFrame, shown: pd.DataFrame
) -> Iterator[tuple[str, dict[str, Any], pd.DataFrame]]:
    """`shown`, cut by the threat and budget that each of its lines has in `rows`."""
    terms = threat_terms(results)
    for (threat, eps), each in shown.groupby([rows["threat"], rows["eps"]]):
        yield terms[threat].at(eps), {"threat": threat, "eps": eps}, each


def _matrix(heading: str, names: Any, shares: pd.DataFrame) -> pd.DataFrame:
    shares.insert(0, heading, names, allow_duplicates=True)
    return shares
