"""Fitted scikit-learn classifiers."""

import math
from functools import cache, partial
from typing import Any

import joblib
import numpy as np
import torch
from sklearn.base import BaseEstimator, is_classifier
from threadpoolctl import ThreadpoolController
from torch import Tensor

from harness import Data, ExistingPath, InputError, Model
from harness_imported.arrays import Layout, WithoutGradient, as_rows, flattened
from harness_imported.loading import loading
from harness_imported.shapes import require_shape
from harness_models.api import Normalization, normalizer

# How far, as a share of the largest score, the predicted class is raised where it would not win.
LEAD = 1e-3
_thread_pools = cache(ThreadpoolController)


def sklearn_model(
    data: Data,
    *,
    path: ExistingPath,
    layout: Layout | None = None,
    normalize: Normalization | None = None,
) -> Model:
    """A classifier or pipeline saved with joblib or pickle. Loading it runs its code."""
    with loading(path, "path", "Expected a file from joblib.dump or pickle.dump"):
        estimator = joblib.load(path)
    if not (isinstance(estimator, BaseEstimator) and is_classifier(estimator)):
        found = type(estimator).__name__
        raise InputError(f"expected a scikit-learn classifier, found {found}", option="path")
    if not isinstance(getattr(estimator, "classes_", None), np.ndarray):
        raise InputError("expected a classifier fitted to one label per image", option="path")
    names = [str(name).removesuffix(".0") for name in estimator.classes_]
    numbered = all(name.isdecimal() for name in names)
    labels = torch.tensor([int(name) for name in names] if numbered else range(len(names)))
    return Model(
        WithoutGradient(partial(_outputs, estimator, labels, layout)),
        normalizer(normalize, data),
        class_names=None if numbered else tuple(names),
    )


def _outputs(estimator: Any, labels: Tensor, layout: Layout | None, images: Tensor) -> Tensor:
    """One score per label, the largest of which is always the class that `predict` gives."""
    rows = flattened(images, layout).double().numpy()
    require_shape(rows.shape[1:], [getattr(estimator, "n_features_in_", None)])
    # Idle BLAS threads would spin on the cores that the attack's own steps need.
    with _thread_pools().limit(limits=1, user_api="blas"):
        chosen = torch.from_numpy(estimator.predict(rows)[:, None] == estimator.classes_)
        scores = _scores(estimator, rows, chosen)
    # Votes tie, and an SVC's scores can contradict its prediction.
    loses = chosen & (scores.argmax(1) != chosen.byte().argmax(1))[:, None]
    lead = LEAD * scores.nan_to_num(0, 0, 0).abs().amax(1, keepdim=True).clamp(min=1)
    scores = torch.where(loses, scores.amax(1, keepdim=True) + lead, scores)
    outputs = scores.new_full((len(rows), int(labels.max()) + 1), -math.inf)
    return outputs.index_copy(1, labels, scores)


def _scores(estimator: Any, rows: Any, chosen: Tensor) -> Tensor:
    for method in ("decision_function", "predict_proba"):
        if hasattr(estimator, method):
            scores = as_rows(getattr(estimator, method)(rows))
            if scores.shape[1] == 1:
                scores = torch.cat([torch.zeros_like(scores), scores], 1)
            if scores.shape == chosen.shape:
                return scores
    return chosen.float()
