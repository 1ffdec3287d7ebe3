"""Surrogates: the views of a model that can give a search its gradients, and which ones work."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from harness import Task
from harness.search import Classifier, Steering, gradient_if_any, seeded
from harness_attacks.adaptive.oracle import Oracle
from harness_attacks.adaptive.relaxed import (
    ACTIVATIONS,
    STAIRCASES,
    Relaxation,
    relaxed,
    widen_if_faithful,
)
from harness_attacks.adaptive.scores import Scores
from harness_attacks.adaptive.scripted import blurred_script
from harness_attacks.diagnosis import Adaptation

PROBE_SOFTNESS = 0.3
# Gradients whose signs agree on more than this share of the pixels would steer alike.
ALIKE = 0.99
ROUTES = {
    "own-gradient": "the model's own gradient reaches the pixels",
    "bridge": "the gradient skips from the first weighted layer to the pixels, past a step that "
    "blocks or distorts it",
    "transfer": "the gradient comes from the model without its defenses",
}


@dataclass
class Surrogate:
    """A source of gradients."""

    route: str
    model: Classifier
    relaxation: Relaxation
    scores: Scores
    probes: Tensor
    task: Task

    @cached_property
    def fast(self) -> Steering:
        self.relaxation.softness = PROBE_SOFTNESS
        return Steering(self.model, self.probes, self.task.threat, self.task.eps)

    @cached_property
    def exact(self) -> Steering:
        self.relaxation.softness = PROBE_SOFTNESS
        return Steering(self.model, self.probes, bfloat16=False)

    @cached_property
    def spread(self) -> float:
        """The typical lead of the top score over the middle one: the unit for temperatures."""
        scores = self.scores(self.fast(self.probes)).nan_to_num(0)
        lead = scores.amax(1) - scores.median(1).values
        return min(max(float(lead.median()), 1e-20), 1e20)

    def softened(self, softness: float) -> AbstractContextManager[None]:
        """Sets the blur for the gradients that are taken in this context."""
        self.relaxation.softness = softness
        return blurred_script(self.relaxation) if softness and self._scripted else nullcontext()

    @cached_property
    def _scripted(self) -> bool:
        return any(isinstance(part, torch.jit.ScriptModule) for part in self.model.modules())

    def adaptations(self, how_chosen: str) -> list[Adaptation]:
        reasons = {self.route: ROUTES[self.route] + how_chosen}
        changed = self.relaxation.changed if self.relaxation.widens else set()
        if names := ", ".join(sorted(changed & {*STAIRCASES.values(), "sign"})):
            reasons["straight-through"] = f"{names} has no slope: gave it one"
        if names := ", ".join(sorted(changed & set(ACTIVATIONS.values()))):
            reasons["surrogate-gradient"] = (
                f"{names} hides what a longer step would do: blurred the derivative"
            )
        return [Adaptation(code=code, why=why) for code, why in reasons.items()]

    def probe(self) -> Tensor | None:
        """The gradient of a fixed mix of the scores, or None if this view gives none."""

        def mixed_scores(images: Tensor) -> Tensor:
            scores = self.scores(self.model(images))
            return scores * torch.linspace(-1, 1, scores.shape[1], device=scores.device)

        with seeded(0), self.softened(PROBE_SOFTNESS):
            gradient = gradient_if_any(mixed_scores, self.probes)
        return gradient if gradient is not None and gradient.any() else None


def working_surrogates(task: Task, oracle: Oracle) -> list[Surrogate]:
    """The views that give a gradient, without those that repeat an earlier one's."""
    scores, probes = oracle.scores, oracle.probes
    views = {"own-gradient": task.model, "bridge": task.model}
    if task.model.undefended:
        views["transfer"] = task.model.undefended
    surrogates: list[Surrogate] = []
    gradients: list[Tensor] = []
    for route, model in views.items():
        found = scores if model is task.model else Scores.of(model, probes)
        relaxation = Relaxation(bridges=route == "bridge", tap=found.tap)
        surrogate = Surrogate(route, relaxed(model, relaxation), relaxation, found, probes, task)
        widen_if_faithful(surrogate.model, relaxation, probes)
        try:
            gradient = surrogate.probe()
        except RuntimeError as error:  # The model may overwrite what a wider slope needs.
            if not (relaxation.widens and "inplace" in str(error).replace("-", "")):
                raise
            gradient = None
        if gradient is None and relaxation.widens:
            relaxation.widens = False
            gradient = surrogate.probe()
        if gradient is not None and not any(_alike(gradient, other) for other in gradients):
            surrogates.append(surrogate)
            gradients.append(gradient)
    return surrogates


def _alike(gradient: Tensor, other: Tensor) -> bool:
    return bool((gradient.sign() == other.sign()).float().mean() > ALIKE)
