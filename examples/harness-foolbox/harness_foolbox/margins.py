"""An analysis and a distance measure."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from torch import Tensor

from harness import Analysis, Measured, Probe, ProbeTask, Results, Study, margin
from harness_susceptibility.api import Survey


def clean_margins(task: ProbeTask) -> dict[str, Tensor]:
    return {"margin": -margin(task.model.predict(task.images), task.labels, targeted=False)}


class Margins(Analysis):
    """How far the true class leads on clean images."""

    quantile: float = 0.5

    def probes(self, study: Study) -> Iterator[Probe]:
        return (Probe(label=name, model=name, function=clean_margins) for name in study.models)

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        rows = [
            (name, np.quantile(each["margin"], self.quantile)) for name, each in measured.items()
        ]
        return {"margins": pd.DataFrame(rows, columns=["model", "margin"])}


def manhattan(survey: Survey) -> np.ndarray:
    """The L1 distance between class centroids."""
    centroids = survey.class_means(survey.points)
    return cdist(centroids, centroids, "cityblock")
