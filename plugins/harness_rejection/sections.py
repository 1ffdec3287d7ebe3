"""What the report shows of rejection."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from harness import Figure, Results, Section, Table
from harness.reporting import eps_text

if TYPE_CHECKING:
    import matplotlib.figure

TEXT = (
    "An attack succeeds only with a wrong class that is accepted, and a rejected clean image is "
    "not correct. The curves move the threshold. Only the marked one was attacked: at any other, "
    "the dashed line judges the same images again, so it is an upper bound. To the right of the "
    "mark it may be far too high, since an attack stops as soon as it is accepted. To get a "
    "figure for another threshold, run the suite with it."
)


def rejection(results: Results) -> Iterator[Section]:
    """Each rejecting model's threshold, and its accuracy against the rate of rejection."""
    curves = results.tables.get("rejection")
    if curves is None or curves.empty:
        return
    clean = results.headline.drop_duplicates("model").set_index("model")
    rules = [
        {
            "model": name,
            "rejects": _rule(results.record["models"][name]["reject"]),
            "clean rejected": clean.loc[name, "clean_rejected"],
            "clean accuracy": clean.loc[name, "clean_accuracy"],
        }
        for name in curves["model"].unique()
    ]
    shares = dict.fromkeys(("clean rejected", "clean accuracy"), ".1%")
    figures = [
        Figure(
            f"{model}, {threat} at {eps_text(eps)}",
            partial(_draw, rows),
            model=model,
            threat=threat,
            eps=eps,
        )
        for (model, threat, eps), rows in curves.groupby(["model", "threat", "eps"], sort=False)
    ]
    table = Table("When each model rejects", pd.DataFrame(rules), shares)
    yield Section("Rejection", [TEXT, table, *figures], order=28)


def _rule(reject: dict[str, Any]) -> str:
    if "class" in reject:
        return f"when output {reject['class']} is the largest"
    if "threshold" in reject:
        rule = f"a score above {reject['threshold']:.6g}"
    else:
        rule = f"a confidence below {reject['confidence_below']:.8g}"
    if "set_on" in reject:
        rule += f", as set on {reject['images']:,} {reject['set_on']} images that are not attacked"
    return rule


def _draw(rows: pd.DataFrame, figure: "matplotlib.figure.Figure") -> None:
    axes, rates, own = figure.subplots(), 100 * rows["clean_rejected"], rows["attacked"]
    for column, label, style in (
        ("clean_accuracy", "clean", "-"),
        ("robust_accuracy", "attacked, at most", "--"),
    ):
        (line,) = axes.plot(rates, 100 * rows[column], style, label=label)
        axes.plot(rates[own], 100 * rows.loc[own, column], "o", color=line.get_color())
    axes.set(xlabel="clean images rejected (%)", ylabel="accuracy (%)", ylim=(-2, 102))
    axes.legend()
