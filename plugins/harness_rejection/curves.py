"""rejection.csv: accuracy against the share of clean images that a threshold rejects."""

import math
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness import Analysis, Measured, Probe, ProbeTask, Results, Study, Task, Threat
from harness.reporting import Arrays, Trial
from harness.search import decide, excess_of

RATES = np.linspace(0, 1, 101)


class Rejection(Analysis):
    """For each model with `reject`: clean and attacked accuracy as its threshold moves."""

    table_columns: ClassVar = {
        "rejection": (
            *("model", "threat", "eps", "clean_rejected", "clean_accuracy", "robust_accuracy"),
            *("attacked", "doubted"),
        )
    }

    def probes(self, study: Study) -> Iterator[Probe]:
        for name in (name for name, model in study.models.items() if model.rejects):
            yield Probe(name, name, clean_scores)
            for trial in (each for each in study.trials if each.model == name):
                threat = study.threats[trial.threat].without_budgets()
                arguments = {"threat": threat if trial.eps is None else None}
                yield Probe(trial, name, attacked_scores, arguments, trial)

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        curves = []
        for row in results.headline[results.headline["status"] == "ok"].itertuples():
            if clean := measured.get(row.model):
                members = results.record["threats"][row.threat]["of"] or {row.threat: row.eps}
                found = [
                    np.where(each["distance"] <= eps * (1 + 1e-9), each["fools_from"], math.inf)
                    for threat, eps in members.items()
                    for trial, each in measured.items()
                    if isinstance(trial, Trial) and trial[:2] == (row.model, threat)
                    if (trial.eps or 0) <= eps
                ]
                curve = _curve(clean, np.min(found, 0, initial=math.inf))
                place = {"model": row.model, "threat": row.threat, "eps": row.eps}
                curves.append(pd.DataFrame(place | curve | {"doubted": row.doubted}))
        return {"rejection": pd.concat(curves, ignore_index=True)} if curves else {}


def _curve(clean: Arrays, fools_from: NDArray[np.float64]) -> Arrays:
    """Thresholds are on the excess over the suite's own, which is therefore 0."""
    excess = np.nan_to_num(clean["excess"], nan=-math.inf)
    others = np.quantile(excess, 1 - RATES[1:], method="inverted_cdf")
    thresholds = np.unique([math.inf, 0, *others])[::-1, None]
    holds = clean["correct"] & (excess <= thresholds)
    is_broken = (fools_from <= thresholds) & (fools_from < math.inf)
    return {
        "clean_rejected": (excess > thresholds).mean(1),
        "clean_accuracy": holds.mean(1),
        "robust_accuracy": (holds & ~is_broken).mean(1),
        "attacked": thresholds[:, 0] == 0,
    }


def clean_scores(task: ProbeTask) -> dict[str, Tensor]:
    outputs = task.model.predict(task.images)
    return {"excess": excess_of(outputs), "correct": decide(outputs[:, :-1]) == task.labels}


def attacked_scores(task: ProbeTask, *, threat: Threat | None) -> dict[str, Tensor]:
    """The least threshold at which each image succeeds. A minimal attack's needs its `threat`."""
    outputs, distance = task.model.predict(task.adversarial), torch.zeros(len(task.images))
    criterion = Task(task.model, task.images, task.labels, task.targets).criterion
    fools = criterion.is_met(decide(outputs[:, :-1]))
    if threat:
        distance = threat.distance(task.adversarial.cpu().double(), task.images.cpu().double())
    excess = excess_of(outputs).nan_to_num(-math.inf)
    return {"fools_from": excess.where(fools, math.inf), "distance": distance}
