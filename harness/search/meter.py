"""Counts each image's queries, and keeps its first success within the limit (rule 14)."""

from collections.abc import Callable
from copy import copy
from typing import Self

import torch
from torch import Tensor

from harness.judging.criteria import HUGE, Criterion, decide
from harness.judging.judge import admit, confirm
from harness.models.classifier import Classifier
from harness.threats.threat import Threat
from harness.threats.transformation import Transformation


class OutOfQueries(BaseException):
    """Ends an attack that has nothing left to ask. As no `Exception`, it passes a library's net."""


class Meter:
    """`rows` are places among its images, and may repeat. Indexing picks images."""

    def __init__(
        self,
        model: Classifier,
        answer: Callable[[Tensor], Tensor],
        clean: Tensor,
        criterion: Criterion,
        threat: Threat,
        eps: float,
    ) -> None:
        assert threat.queries
        self._model, self._answer, self._clean, self._criterion = model, answer, clean, criterion
        self._threat, self._eps, self._limit = threat, eps, threat.queries
        self._places = torch.arange(len(clean), device=clean.device)
        self._spent = torch.zeros_like(self._places)
        # The query that broke each image, counted from 1, or else 0.
        self._breaking = torch.zeros_like(self._places)
        # On a random model or near a tie, a proposal may fool the model and not be sure to.
        self._fooled = torch.zeros_like(self._places, dtype=torch.bool)
        self._found = threat.unchanged(clean)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        part = copy(self)
        part._places = self._places[rows]
        return part

    @property
    def broken(self) -> Tensor:
        return self._breaking[self._places] > 0

    @property
    def left(self) -> Tensor:
        return (self._limit - self._spent[self._places]) * ~self.broken

    @property
    def queries(self) -> Tensor:
        """Up to each image's success, or in all."""
        return self._breaking[self._places].where(self.broken, self._spent[self._places])

    @property
    def found(self) -> Tensor:
        return self._found[self._places]

    def ask(self, proposals: Tensor, rows: Tensor | slice) -> Tensor:
        """Past its image's limit a proposal gets a row in which the attack has lost."""
        places = self._places[rows]
        proposals = proposals.detach()
        images = self._threat.images_of(proposals, self._clean[places])
        return self._answers(images, places, proposals)

    def ask_for_the_only_image(self, images: Tensor) -> Tensor:
        """For an attack that calls the model, and so does not say which image a query is for."""
        if len(self._places) != 1:
            raise RuntimeError("under a query limit, a `metered` attack asks through task.ask")
        places, images = self._places.expand(len(images)), images.detach()
        is_proposal = not isinstance(self._threat, Transformation)
        is_cut_short = len(images) > int(self.left)
        outputs = self._answers(images, places, images if is_proposal else None)
        if is_cut_short or self.broken.all():
            raise OutOfQueries
        return outputs

    def submit(self, proposals: Tensor) -> None:
        """What the attack returned, already admitted. It rests on answers within the limit."""
        places, clean = self._places, self._clean[self._places]
        outputs = self._model.predict(self._threat.images_of(proposals, clean))
        fools = self._criterion[places].is_met(decide(outputs))
        is_inside = self._threat.allows(proposals, clean, self._eps)
        taken = is_inside & ~self.broken & (fools | ~self._fooled[places])
        self._found[places[taken]] = proposals[taken]

    def _answers(self, images: Tensor, places: Tensor, proposals: Tensor | None) -> Tensor:
        numbers = self._spent[places] + _earlier_repeats(places) + 1
        asked = (numbers <= self._limit).nonzero()[:, 0]
        if not (len(asked) and self.left.any()):
            raise OutOfQueries
        is_whole = len(asked) == len(places)
        outputs = self._answer(images if is_whole else images[asked])
        self._spent.index_add_(0, places[asked], torch.ones_like(asked))
        criterion = self._criterion[places]
        fooling = asked[criterion[asked].is_met(decide(outputs))]
        if proposals is not None and len(fooling := fooling[self._breaking[places[fooling]] == 0]):
            self._keep(proposals[fooling], places[fooling], numbers[fooling])
        if is_whole:
            return outputs
        lost = outputs.new_zeros(len(places), outputs.shape[1])
        lost.scatter_(1, criterion.classes[:, None], -criterion.direction * HUGE)
        return lost.index_copy_(0, asked, outputs)

    def _keep(self, proposals: Tensor, places: Tensor, numbers: Tensor) -> None:
        """Of these proposals that fooled the model, each image's first that the judge accepts."""
        pending = self._threat.allows(proposals, self._clean[places], self._eps).nonzero()[:, 0]
        while len(pending):
            is_first = _earlier_repeats(places[pending]) == 0
            tried, pending = pending[is_first], pending[~is_first]
            own, clean = places[tried], self._clean[places[tried]]
            admitted = admit(proposals[tried], clean, self._threat, self._eps)
            images = self._threat.images_of(admitted, clean)
            self._found[own], self._fooled[own] = admitted, True
            self._breaking[own] = numbers[tried] * confirm(
                self._model, images, self._criterion[own]
            )
            pending = pending[self._breaking[places[pending]] == 0]


def _earlier_repeats(values: Tensor) -> Tensor:
    """How often each value has come before."""
    ordered, order = values.sort(stable=True)
    ranks = torch.arange(len(values), device=values.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ranks).index_copy_(0, order, ranks)
