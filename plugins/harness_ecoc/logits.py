"""The logits of any model: an ECOC network's bits, or else the output as the identity code."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from harness.search import Classifier
from harness_ecoc.decoder import Ecoc

BITS_LAYER = "bits"


@dataclass(frozen=True)
class Logits:
    """`view` is the model cut off at its logits, behind its normalisation and defenses."""

    view: Classifier
    ecoc: Ecoc | None

    @classmethod
    def of(cls, model: Classifier, images: Tensor) -> Self:
        if isinstance(ecoc := model.network, Ecoc) and not model.profile.class_order:
            view = model.at(BITS_LAYER)
            # A defense that sends several copies of an image has no one set of bits for it.
            if view.predict(images[:1]).shape[1] == ecoc.codebook.shape[1]:
                return cls(view, ecoc)
        return cls(model, None)

    def decode(self, logits: Tensor) -> Tensor:
        """One score for each class."""
        return self.ecoc.correlations(logits) if self.ecoc else logits

    def codewords(self, classes: Tensor) -> Tensor:
        if self.ecoc:
            return self.ecoc.codebook[classes]
        return 2.0 * torch.nn.functional.one_hot(classes, self.view.classes) - 1

    def nearest_wrong(self, logits: Tensor, labels: Tensor, count: int) -> Tensor:
        """The wrong classes whose codewords are nearest to the raw logits, which never saturate."""
        lowest = torch.finfo(logits.dtype).min
        closeness = (logits @ self.ecoc.codebook.T if self.ecoc else logits).nan_to_num(lowest)
        closeness = closeness.scatter(1, labels[:, None], -torch.inf)
        return closeness.topk(min(count, closeness.shape[1] - 1)).indices
