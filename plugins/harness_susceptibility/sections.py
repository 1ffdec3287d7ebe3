"""The report's sections: what was predicted for each model, and how it fared under each attack."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from harness import Figure, ImageGrid, Picture, Results, Section, Table
from harness.reporting import Trial, eps_text
from harness_susceptibility import drawings
from harness_susceptibility.drawings import BASELINE_STYLES, MOST_CLASSES, grid_size

ORDER = 60
MOST_NAMES = 10
MOST_KS = 6
EXAMPLES = 4
SHARES = {
    "top_k_accuracy": "overall",
    "top_k_accuracy_per_source": "per source class",
    "crossing_share": "flips past the forbidden distance",
}

Block = str | Table | Figure | ImageGrid


def susceptibility(results: Results) -> Iterator[Section]:
    """The predicted classes, the adversarial map, and the prediction against each attack."""
    if "susceptibility" not in results.tables:
        return
    for model in results.tables["susceptibility_ranking"]["model"].unique():
        own = _Model(results, model)
        yield Section(f"Susceptible classes of {model}", _about(model, own.predicted()), ORDER)
        for (threat, attack), rows in own.scores.groupby(["threat", "attack"], sort=False):
            title = f"Where {attack} landed on {model} ({threat})"
            yield Section(title, _about(model, own.observed(rows)), ORDER)


def _about(model: str, blocks: Iterator[Block]) -> list[Block]:
    return [each if isinstance(each, str) else replace(each, model=model) for each in blocks]


class _Model:
    def __init__(self, results: Results, model: str) -> None:
        self.results, self.model, self.names = results, model, results.class_names
        self.scores = self._rows("susceptibility", "attack", "k")
        self.ranking = self._rows("susceptibility_ranking", "class")
        self.edges = self._rows("susceptibility_map", "source", "target")
        self.distances = self._rows("susceptibility_distances", "source", "target")
        self.embeddings = self._rows("_susceptibility_embedding", "x", "y")

    def _rows(self, table: str, *keys: str) -> pd.DataFrame:
        """The model's rows, with each measure named after its layer too, and each said once."""
        rows = self.results.tables[table]
        rows = rows[rows["model"] == self.model]
        if rows.empty:
            return rows
        plain = rows["layer"].isin(["", "pixels"]) | rows["measure"].str.endswith("]")
        named = rows["measure"].where(plain, rows["measure"] + "[" + rows["layer"] + "]")
        return rows.assign(measure=named).drop_duplicates(["measure", "threat", "eps", *keys])

    def predicted(self) -> Iterator[Block]:
        yield (
            "Predicted from clean images, before any attack. In a map, an arrow joins two classes "
            "that are within the forbidden distance, and is thicker where a flip is likelier. "
            "The top classes are orange."
        )
        if len(self.names) > MOST_CLASSES:
            yield (
                f"Each figure shows {MOST_CLASSES} of the {len(self.names):,} classes, and a map "
                f"at most {drawings.MOST_ARROWS} arrows from each. The CSV files have more."
            )
        top = self.ranking[self.ranking["in_top_k"] & (self.ranking["rank"] <= MOST_NAMES)]
        guesses = top.groupby(["measure", "threat", "eps"], sort=False, dropna=False)
        listed = guesses["class_name"].agg(", ".join).rename("likeliest first").reset_index()
        # A budget is listed only where the answer changes.
        same = listed.drop(columns="eps")
        listed = listed[(same != same.shift()).any(axis=1)].rename(columns={"eps": "from eps"})
        yield Table("The classes that will draw attacks", listed)

        for (measure, threat), ranking in self.ranking.groupby(["measure", "threat"], sort=False):
            budgets = ranking["eps"].unique()
            eps = budgets[(len(budgets) - 1) // 2]
            ranking = _at(ranking, threat, eps)
            edges = _at(self.edges[self.edges["measure"] == measure], threat, eps)
            where = f" at {threat} {eps_text(eps)}" if threat else ""
            draw = partial(drawings.adversarial_map, edges, ranking, self.names)
            yield Figure(f"Adversarial map: {measure}{where}", draw, (4.2, 3.1))
        for measure, points in self.embeddings.groupby("measure", sort=False):
            ranking = self.ranking[self.ranking["measure"] == measure]
            draw = partial(drawings.embedding, points, ranking, self.names)
            yield Figure(f"The embedding of {measure}, by predicted class", draw, (5.2, 4.0))

    def observed(self, rows: pd.DataFrame) -> Iterator[Block]:
        budgets = rows.drop_duplicates("eps")
        if len(idle := budgets.loc[budgets["flips"] == 0, "eps"]):
            yield f"Nothing flipped at eps {', '.join(map(eps_text, idle))}: no figure there."
        rows, budgets = rows[rows["flips"] > 0], budgets[budgets["flips"] > 0]
        if rows.empty:
            return
        k = rows["k"].iloc[0]
        main = rows[rows["k"] == k]
        yield (
            f"Top-{k} accuracy is the share of flips that land in the {k} predicted classes: the "
            "same classes for all images (overall), or each source class's own. The oracle picks "
            f"the best classes in hindsight. A budget has {budgets['flips'].min():,} to "
            f"{budgets['flips'].max():,} flips; the fewer, the more hindsight flatters the oracle."
        )
        means = main.groupby("measure", sort=False)[[*SHARES, "cross_entropy"]].mean()
        means = means.rename(columns={**SHARES, "cross_entropy": "cross-entropy"}).reset_index()
        formats = dict.fromkeys(SHARES.values(), ".1%") | {"cross-entropy": ".2f"}
        yield Table(f"Top-{k} accuracy, mean of {len(budgets)} budget(s)", means, formats)
        middle = budgets.iloc[(len(budgets) - 1) // 2]
        trial = Trial(*middle[list(Trial._fields)])
        yield self._flips(trial)
        yield from _curves(rows, main)
        yield from self._recovered(trial)

    def _of_attack(self, table: str, trial: Trial) -> pd.DataFrame:
        rows = self.results.tables[table]
        return rows[
            (rows[["model", "threat", "attack"]] == list(trial[:3])).all(axis=1)
        ].drop_duplicates()

    def _flips(self, trial: Trial) -> Figure:
        assert trial.eps is not None
        seen = _at(self._of_attack("susceptibility_flips", trial), trial.threat, trial.eps)
        from_source = seen.groupby("source")["flips"].transform("sum")
        foreseen = _at(self.distances, trial.threat, trial.eps).groupby("measure", sort=False)
        pairs = {"observed": seen.assign(probability=seen["flips"] / from_source)}
        pairs |= dict(list(foreseen))
        busiest = seen.sort_values("flips", ascending=False, kind="stable")[["target", "source"]]
        wanted = dict.fromkeys([*busiest.to_numpy().ravel(), *range(len(self.names))])
        draw = partial(
            drawings.flip_matrices, pairs, sorted(list(wanted)[:MOST_CLASSES]), self.names
        )
        title = f"Observed and predicted flips at eps {eps_text(trial.eps)}"
        return Figure(title, draw, grid_size(len(pairs), (3.3, 3.0)))

    def _recovered(self, trial: Trial) -> Iterator[Block]:
        """The paper's Figure 5."""
        images = self._of_attack("susceptibility_recovered", trial).drop_duplicates("index")
        yield f"{len(images):,} image(s) were fooled at one eps and correct at a larger one."
        kept = self.results.samples["index"][: self.results.record["data"]["kept_images"]].tolist()
        rows = [
            self._story(trial, kept.index(each["index"]), each)
            for _, each in images[images["index"].isin(kept)][:EXAMPLES].iterrows()
        ]
        if rows:
            yield ImageGrid("Fooled, then correct", ["clean", "fooled", "correct again"], rows)

    def _story(self, trial: Trial, place: int, image: Any) -> list[Picture]:
        def attacked(eps: float, number: int) -> Picture:
            pixels = self.results.adversarial_images(trial._replace(eps=eps))[place]
            return Picture(pixels, f"{self.names[number]} at {eps_text(eps)}")

        return [
            Picture(self.results.clean_images()[place], self.names[image["label"]]),
            attacked(image["eps"], image["prediction"]),
            attacked(image["correct_at"], image["label"]),
        ]


def _at(rows: pd.DataFrame, threat: str, eps: float) -> pd.DataFrame:
    """The rows of one budget, and those that hold for every budget."""
    return rows[rows["eps"].isna() | ((rows["threat"] == threat) & (rows["eps"] == eps))]


def _curves(rows: pd.DataFrame, main: pd.DataFrame) -> Iterator[Figure]:
    measured = main[~main["measure"].isin(BASELINE_STYLES)]
    if len(measured):
        size = grid_size(measured["measure"].nunique(), (2.9, 2.0))
        title = "Displacement and the forbidden distance"
        yield Figure(title, partial(drawings.displacement, measured), size)
    entropies = {
        "entropy of the guess (nats)": (main, "entropy"),
        "cross-entropy against the flips (nats)": (main, "cross_entropy"),
    }
    draw = partial(drawings.against_eps, entropies)
    yield Figure("Entropy against eps (chance is a uniform guess)", draw, (8.7, 3.2))
    ks = sorted(rows["k"].unique()[:MOST_KS])
    for column, words in list(SHARES.items())[:2]:
        panels = {f"k = {k}": (rows[rows["k"] == k], column) for k in ks}
        size = 8.7, grid_size(len(ks))[1] + 0.2
        yield Figure(f"Top-k accuracy, {words}", partial(drawings.against_eps, panels), size)
