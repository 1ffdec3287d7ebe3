"""The report's section: an answer for each threat, budget and model, and the details beneath."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from harness import Results, Section
from harness.reporting import WORST_CASE, Block, Lineage, Paragraph, threat_terms
from harness_reports.api import bar_chart
from harness_susceptibility import details
from harness_susceptibility.answer import Answer, Landing
from harness_susceptibility.pooling import pooled
from harness_susceptibility.rows import ModelRows, at

ORDER = 60
TERMS = (
    "A flip is an image that the model got right and an attack moved to another class, and a class "
    "is susceptible if it draws many. Each answer is about the attack with the most flips. A "
    "measure predicts the susceptible classes from clean images alone, and is scored by the share "
    "of flips that land in its top classes. Chance picks as many classes at random, and hindsight "
    "picks the best ones after the attack."
)
OF_FAMILIES = (
    "A recipe’s answer sums the flips of its seeds, and believes a measure only if each seed does. "
    "A training run’s is that of its best checkpoint. “Details” has each seed’s answer, and the "
    "maps and curves of one seed or checkpoint. The CSV files have them all."
)
MEANINGS = {
    "euclidean": "the distance between class means",
    "euclidean-cosine": "the distance between class means, weighted by their angle",
    "tsne": "the distance between class means on a t-SNE map",
    "hopping": "the steps from one class to another through nearest neighbours",
    "boundary": "the model’s gradients and its response to noise",
}


def susceptibility(results: Results) -> Iterator[Section]:
    """Which classes the attacks landed in, and which measure foresaw that."""
    if "susceptibility" not in results.tables:
        return
    terms, lineage, rows = (
        threat_terms(results),
        Lineage(results),
        cache(partial(ModelRows, results)),
    )
    summaries = dict(iter(results.summary.groupby(["model", "threat", "eps"])))
    featured, opening = lineage.featured(), list[Block]()
    folded: list[Block | str] = [details.TERMS]
    for (threat, eps), listed in featured.items():
        where, examples = terms[threat].at(eps), lineage.examples(listed)
        for family, members in lineage.members.items():
            is_recipe = family in listed and len(members) > 1
            models = members if is_recipe else [examples[family]]
            answers = [answer_at(rows(each), summaries[each, threat, eps]) for each in models]
            about: dict[str, Any] = {"threat": threat, "eps": eps}
            if is_recipe:
                opening += _said(pooled(family, answers), where, about | {"model": family})
            for answer in answers:
                own: dict[str, Any] = about | {"model": answer.model}
                (folded if is_recipe else opening).extend(_said(answer, where, own))
                tables = details.at_budget(rows(answer.model), threat, eps)
                folded += [replace(each, **own) for each in tables]
    # These figures take most of a report's time, so a family gets them once.
    examples = lineage.examples(next(iter(featured.values())))
    for model in map(examples.__getitem__, lineage.members):
        folded += [replace(each, model=model) for each in details.over_budgets(rows(model))]
    has_families = len(lineage.members) < len(results.record["models"])
    measures = results.tables["susceptibility_measures"]["measure"]
    blocks: list[Block | str] = [
        *opening,
        TERMS,
        *[OF_FAMILIES] * has_families,
        *_meanings(measures),
    ]
    yield Section("Susceptible classes", blocks, ORDER, details=folded)


def _said(answer: Answer, where: str, about: dict[str, Any]) -> Iterator[Block]:
    yield Paragraph(" ".join(answer.sentences(where)), **about)
    if bars := answer.bars():
        yield replace(bar_chart(f"Flips of {answer.model}, {where}", bars), **about)


def answer_at(rows: ModelRows, summary: pd.DataFrame) -> Answer:
    """`summary` has the model's rows at one threat and budget."""
    threat, eps, classes = summary["threat"].iloc[0], summary["eps"].iloc[0], len(rows.names)
    attacks = summary[summary["attack"] != WORST_CASE].set_index("attack")
    ranking, flips = at(rows.ranking, threat, eps), at(rows.flips, threat, eps)
    expected = _by_class(ranking["class"], ranking["score"], classes)
    expected /= expected.sum() or 1
    failed = list(attacks.index[attacks["status"] == "failed"])
    if flips.empty:
        return Answer(rows.model, rows.names, None, expected, _why_untested(rows, summary), failed)
    attack, k = (
        flips.groupby("attack", sort=False)["flips"].sum().idxmax(),
        rows.scores["k"].iloc[0],
    )
    flips = flips[flips["attack"] == attack]
    chose = {
        measure: np.isin(np.arange(classes), own)
        for measure, own in ranking[ranking["rank"] <= k].groupby("measure", sort=False)["class"]
    }
    doubts = attacks["doubts"][attack]
    landing = Landing(
        f"{attack} (doubted: {doubts})" if doubts else attack,
        _by_class(flips["target"], flips["flips"], classes).astype(int),
        chose,
        int(k),
    )
    return Answer(rows.model, rows.names, landing, expected, failed=failed)


def _why_untested(rows: ModelRows, summary: pd.DataFrame) -> str:
    if rows.results.record["threats"][summary["threat"].iloc[0]]["of"]:
        return f"the flips of {rows.model} are counted under each threat of the union, not here"
    if summary["targeted"].any():
        return f"the attacker chooses the class, so the flips of {rows.model} are not counted"
    statuses = set(summary.loc[summary["attack"] != WORST_CASE, "status"])
    if "ok" in statuses:
        return f"no image of {rows.model} was flipped"
    return f"no attack {'gave a result' if 'failed' in statuses else 'ran'} on {rows.model}"


def _by_class(numbers: pd.Series, amounts: pd.Series, classes: int) -> Any:
    return np.bincount(numbers.to_numpy(int), amounts.to_numpy(float), classes).astype(float)


def _meanings(measures: pd.Series) -> Iterator[str]:
    used = dict.fromkeys(name.partition("[")[0] for name in measures)
    if known := [f"{name} uses {MEANINGS[name]}" for name in used if name in MEANINGS]:
        layers = " In brackets is the layer read." * any(each.endswith("]") for each in measures)
        yield f"Of the measures, {'; '.join(known)}.{layers}"
