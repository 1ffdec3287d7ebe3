"""Each model's accuracy on the same corrupted copies of the attacked images."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from harness import Analysis, ExistingPath, Measured, Probe, ProbeTask, Results, Study
from harness.reporting import Paired
from harness.search import decide
from harness_corruptions.generated import generated_images, versions_for
from harness_corruptions.names import CORRUPTIONS, GENERATED, PUBLISHED, Corruption
from harness_corruptions.published import files_for, published_images
from harness_corruptions.tables import ACCURACY_COLUMNS, accuracies, comparisons


class Corruptions(Analysis):
    """Accuracy under 15 common corruptions at five severities.

    They are generated, or read from a `folder` with the files of CIFAR-10-C. `only` narrows them
    to some. On a random model each copy scores its share of `draws`.
    """

    folder: ExistingPath | None = None
    only: Annotated[tuple[Corruption, ...], Field(min_length=1)] | None = None
    draws: PositiveInt = 32

    table_columns: ClassVar = {
        "corruptions": (*ACCURACY_COLUMNS, "source"),
        "corruption_comparisons": (
            *("corruption", "model_a", "model_b", *Paired._fields),
            *("p_uncorrected", "significant", "source"),
        ),
    }
    table_keys: ClassVar = {
        "corruptions": ("corruption", "severity"),
        "corruption_comparisons": ("corruption",),
    }

    def probes(self, study: Study) -> Iterator[Probe]:
        files = files_for(study.data, self.folder, self._chosen) if self.folder else {}
        versions = [] if files else versions_for(study.data)
        # Corruption by corruption, so that only one is held for the next model.
        for name in self._chosen:
            source = {"corruption": name, "file": files.get(name), "versions": versions}
            for model, classifier in study.models.items():
                draws = self.draws if classifier.random else 1
                yield Probe((model, name), model, corrupted_scores, source | {"draws": draws})

    def tables(self, results: Results, measured: Measured) -> dict[str, pd.DataFrame]:
        # A mean over fewer corruptions would pass for the whole, so a failure leaves out its model.
        scores = {
            model: {
                kind: np.stack([measured[model, name][kind] for name in self._chosen])
                for kind in ("correct", "rejected")
            }
            for model in results.record["models"]
            if all((model, name) in measured for name in self._chosen)
        }
        source = PUBLISHED if self.folder else GENERATED
        return {
            "corruptions": accuracies(scores, self._chosen).assign(source=source),
            "corruption_comparisons": comparisons(scores, self._chosen).assign(source=source),
        }

    @property
    def _chosen(self) -> list[str]:
        return [name for name in CORRUPTIONS if name in (self.only or CORRUPTIONS)]


def corrupted_scores(
    task: ProbeTask, corruption: str, file: Path | None, versions: Sequence[str], draws: int
) -> dict[str, Tensor]:
    """For each image and severity. `versions` are here so that they count in the cache key."""
    copies = published_images(task, file) if file else generated_images(task, corruption)
    decisions = torch.stack([_decisions(task, each, draws) for each in copies], 2).cpu()
    return {
        "correct": (decisions == task.labels.cpu()[:, None]).double().mean(0),
        # A model that rejects does so by an output after its classes.
        "rejected": (decisions == task.model.classes).double().mean(0),
    }


def _decisions(task: ProbeTask, levels: Any, draws: int) -> Tensor:
    model, images = task.model, torch.tensor(levels).to(task.images) / 255
    # One draw for a whole batch would give all its images the same luck.
    batches = images.split(1) if model.profile.shares_draws else [images]
    return torch.stack([decide(torch.cat([*map(model.predict, batches)])) for _ in range(draws)])
