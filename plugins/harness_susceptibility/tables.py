"""The analysis's tables, from what the measures stored and what the attacks did."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from harness import Results
from harness.reporting import Arrays, Finding, findings_table
from harness_susceptibility.outcomes import Outcome, of_chance, of_oracle, of_prediction, outcomes
from harness_susceptibility.prediction import Prediction

BASELINES = {"chance": of_chance, "oracle": of_oracle}
NOTHING_FLIPPED = "nothing flipped"
MOST_NAMED = 5

TRIAL = ("model", "threat", "attack", "eps")
GUESS = ("model", "measure", "layer", "threat", "eps")
PAIR = ("source", "target", "source_name", "target_name")
COLUMNS = {
    "susceptibility": (
        *(*TRIAL, "measure", "k", "flips", "top_k_accuracy", "top_k_accuracy_per_source"),
        *("entropy", "cross_entropy", "displacement", "forbidden_distance", "crossing_share"),
        *("recovered", "layer", "note"),
    ),
    "susceptibility_measures": (
        *(*GUESS, "split", "images", "forbidden_distance", "edges"),
        *("unreachable_share", "empty_classes"),
    ),
    "susceptibility_ranking": (*GUESS, "rank", "class", "class_name", "score", "in_top_k"),
    "susceptibility_distances": (*GUESS, *PAIR, "distance", "probability"),
    "susceptibility_map": (*GUESS, *PAIR, "distance", "probability"),
    "susceptibility_flips": (*TRIAL, *PAIR, "flips"),
    "susceptibility_recovered": (*TRIAL, "index", "label", "prediction", "correct_at"),
    "_susceptibility_embedding": (*GUESS, "class", "x", "y"),
}

Rows = Iterator[tuple[str, pd.DataFrame]]


class Reading(NamedTuple):
    """One measure on one model. Unless it depends on the budget, the threat and eps are None."""

    model: str
    measure: str
    layer: str
    split: str
    threat: str | None
    budgets: tuple[float | None, ...]


def tabulate(
    results: Results, measured: Mapping[Reading, Arrays], ks: Sequence[int], listed: int
) -> dict[str, pd.DataFrame]:
    names = np.array(results.class_names, dtype=object)
    observed = list(outcomes(results))
    scored = [
        [row for name, score in BASELINES.items() for row in _scored(each, ks, name, score)]
        for each in observed
    ]
    parts = [part for each in observed for part in _observed_tables(each, names)]
    for reading, arrays in measured.items():
        for place, eps in enumerate(reading.budgets):
            flips = arrays["flips"][place] if "flips" in arrays else None
            guess = Prediction.of(arrays["distances"][place], flips)
            keys = reading._asdict() | {
                "threat": reading.threat or "",
                "eps": np.nan if eps is None else eps,
            }
            parts += [
                (title, rows.assign(**{key: keys[key] for key in (*GUESS, "split")}))
                for title, rows in (
                    *_predicted_tables(guess, names, ks[0], listed),
                    *_survey_tables(guess, arrays, place),
                )
            ]
            own = {"layer": reading.layer, "forbidden_distance": guess.forbidden_distance}
            for outcome, rows in zip(observed, scored, strict=True):
                trial = outcome.trial
                same_budget = eps is None or (trial.threat, trial.eps) == (reading.threat, eps)
                if trial.model == reading.model and same_budget:
                    rows += [
                        row | own
                        for row in _scored(outcome, ks, reading.measure, of_prediction, guess)
                    ]
    parts += [("susceptibility", pd.DataFrame(rows)) for rows in scored]
    return _joined(parts) | {"findings": findings_table(dict.fromkeys(_findings(measured, names)))}


def _scored(
    outcome: Outcome, ks: Sequence[int], name: str, score: Any, *arguments: Prediction
) -> list[dict[str, Any]]:
    flips = len(outcome.sources)
    shared = outcome.trial._asdict() | {
        "measure": name,
        "flips": flips,
        "recovered": len(outcome.recovered),
        "layer": "",
        "note": "" if flips else NOTHING_FLIPPED,
    }
    figures = score(outcome, ks, *arguments) if flips else [{}] * len(ks)
    return [shared | {"k": k} | each for k, each in zip(ks, figures, strict=True)]


def _observed_tables(outcome: Outcome, names: Any) -> Rows:
    pairs, counts = np.unique([outcome.sources, outcome.targets], axis=1, return_counts=True)
    trial = outcome.trial._asdict()
    yield "susceptibility_flips", _pairs(pairs[0], pairs[1], names).assign(flips=counts, **trial)
    yield "susceptibility_recovered", outcome.recovered.assign(**trial)


def _predicted_tables(guess: Prediction, names: Any, k: int, listed: int) -> Rows:
    ranks = np.arange(1, len(names) + 1)
    ranking = {"class": guess.ranking, "class_name": names[guess.ranking]}
    ranking |= {"rank": ranks, "score": guess.scores[guess.ranking], "in_top_k": ranks <= k}
    yield "susceptibility_ranking", pd.DataFrame(ranking)

    nearest = guess.ranking_by_source[:, :listed]
    pairs = np.arange(len(names)).repeat(nearest.shape[1]), nearest.ravel()
    distances = _pairs(*pairs, names).assign(
        distance=guess.distances[pairs], probability=guess.probabilities[pairs]
    )
    yield "susceptibility_distances", distances
    yield "susceptibility_map", distances[guess.edges[pairs]]


def _survey_tables(guess: Prediction, arrays: Arrays, place: int) -> Rows:
    facts = {
        "images": arrays["counts"].sum(),
        "forbidden_distance": guess.forbidden_distance,
        "edges": guess.edges.sum(),
        "unreachable_share": arrays["unreachable"][place],
        "empty_classes": np.sum(arrays["counts"] == 0),
    }
    yield "susceptibility_measures", pd.DataFrame([facts])
    if "embedding" in arrays and not place:
        x, y = arrays["embedding"].T
        yield "_susceptibility_embedding", pd.DataFrame({"class": arrays["labels"], "x": x, "y": y})


def _pairs(sources: Any, targets: Any, names: Any) -> pd.DataFrame:
    columns = sources, targets, names[sources], names[targets]
    return pd.DataFrame(dict(zip(PAIR, columns, strict=True)))


def _joined(parts: Sequence[tuple[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    filled = defaultdict(list)
    for title, rows in parts:
        if len(rows):
            filled[title].append(rows)
    return {
        title: pd.concat(filled[title] or [pd.DataFrame()], ignore_index=True).reindex(
            columns=columns
        )
        for title, columns in COLUMNS.items()
    }


def _findings(measured: Mapping[Reading, Arrays], names: Any) -> Iterator[Finding]:
    for reading, arrays in measured.items():
        if len(empty := names[arrays["counts"] == 0]):
            more = f" and {len(empty) - MOST_NAMED} more" if len(empty) > MOST_NAMED else ""
            message = (
                f"The model never predicts {', '.join(empty[:MOST_NAMED])}{more} on the "
                f"{arrays['counts'].sum():,} surveyed images. Such a class has no place, "
                "so the paper's measures rank it last. A larger 'size' may find it."
            )
            yield Finding(reading.model, "", "class-never-predicted", "note", message)
        if (share := arrays["unreachable"].max()) > 0.01:
            message = (
                f"{share:.0%} of the searches of '{reading.measure}' found no way to their class, "
                "and count as one hop past the longest way found. More 'neighbours' join the graph."
            )
            yield Finding(reading.model, "", "unreachable-classes", "note", message)
