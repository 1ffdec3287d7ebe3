"""Surrogates: the views of a model that can give a search its gradients, and which ones work."""

from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from harness import Task
from harness.search import Classifier, Steering, gradient_if_any, seeded
from harness_attacks.adaptive.joint import JointSteering, Part
from harness_attacks.adaptive.oracle import Oracle
from harness_attacks.adaptive.relaxed import (
    ACTIVATIONS,
    STAIRCASES,
    Relaxation,
    relaxed,
    widen_if_faithful,
)
from harness_attacks.adaptive.scores import AS_THEY_ARE, Scores
from harness_attacks.diagnosis import INCOMPLETE, ROUGH, Adaptation

PROBE_SOFTNESS = 0.3
# Gradients whose signs agree on more than this share of the pixels would steer alike.
ALIKE = 0.99
ROUTES = {
    "rebuilt": "the gradient comes from a model rebuilt from the operators that this one runs",
    "own-gradient": "the model's own gradient reaches the pixels",
    "unblocked": "the gradient comes from the model with `no_grad` and `detach` ignored",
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
    # What was done for its gradient before the relaxation, by adaptation code.
    slopes: dict[str, str] = field(default_factory=dict)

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

    def soften(self, softness: float, step: float | None = None) -> None:
        """Sets the blur for the gradients that are taken from now on, for steps of this length."""
        self.relaxation.softness = softness

    def adaptations(self, how_chosen: str) -> list[Adaptation]:
        reasons = {self.route: ROUTES[self.route] + how_chosen, **self.slopes}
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

        self.soften(PROBE_SOFTNESS)
        with seeded(0):
            gradient = gradient_if_any(mixed_scores, self.probes)
        return gradient if gradient is not None and gradient.any() else None


class JointSurrogate(Surrogate):
    """For a model that rejects. With no surrogate for its `detector`, that one is only asked."""

    def __init__(self, task: Task, classifier: Surrogate, detector: Surrogate | None) -> None:
        profile = replace(classifier.model.profile, rejects=True, class_order=None)
        model = task.model.but(module=_Joined(self), profile=profile, cost=copy(task.model.cost))
        probes, relaxation = classifier.probes, classifier.relaxation
        super().__init__(classifier.route, model, relaxation, AS_THEY_ARE, probes, task)
        self._classifier, self._detector = classifier, detector

    @cached_property
    def fast(self) -> Steering:
        return self._steering("fast")

    @cached_property
    def exact(self) -> Steering:
        return self._steering("exact")

    @cached_property
    def spread(self) -> float:
        return self._classifier.spread

    def soften(self, softness: float, step: float | None = None) -> None:
        for part in filter(None, (self._classifier, self._detector)):
            part.soften(softness)
        for steering in (each for each in vars(self).values() if isinstance(each, JointSteering)):
            steering.step = step

    def adaptations(self, how_chosen: str) -> list[Adaptation]:
        found = self._classifier.adaptations(how_chosen)
        found.append(Adaptation(code="joint", why="the model can reject: attacked both at once"))
        if not self._detector:
            why = "the detector gives no gradient, so that was estimated from its scores"
            found.append(Adaptation(code=ROUGH, why=why))
        elif self._detector is not self._classifier:
            for each in self._detector.adaptations(""):
                code = each.code if each.code in INCOMPLETE else "detector"
                found.append(Adaptation(code=code, why=f"for the detector, {each.why}"))
        return found

    def _steering(self, kind: str) -> Steering:
        classifier, detector, real = self._classifier, self._detector, self.task.model.detector
        first = Part(getattr(classifier, kind), classifier.scores)
        exact = Steering(real, self.probes, bfloat16=False) if real else None
        if not detector:
            assert exact
            asked = Part(exact, AS_THEY_ARE)
            return JointSteering(self.task, first, asked, self.spread, estimates=True)
        # Scores from inside a detector may pass zero elsewhere than at its threshold.
        is_rough = detector.scores.tap or detector.route == "rebuilt"
        second = Part(getattr(detector, kind), detector.scores)
        return JointSteering(
            self.task, first, second, self.spread, exact=exact if is_rough else None
        )


class _Joined(nn.Module):
    def __init__(self, surrogate: JointSurrogate) -> None:
        super().__init__()
        # A function, which all copies share.
        self.forward = lambda images: surrogate.exact.forward(images)


def working_surrogates(task: Task, oracle: Oracle) -> list[Surrogate]:
    """The views that give a gradient, without those that repeat an earlier one's."""
    classifiers = _views_with_gradients(replace(task, model=oracle.model), oracle)
    if not task.model.rejects:
        return classifiers
    if not (classifiers and (detector := task.model.detector)):
        return [JointSurrogate(task, each, each) for each in classifiers]
    detectors: list[Surrogate | None] = [*_views_of_a_detector(replace(task, model=detector))]
    return [
        JointSurrogate(task, one, other) for one in classifiers for other in detectors or [None]
    ]


def _views_of_a_detector(task: Task) -> list[Surrogate]:
    """Only the first if that misses nothing. A trial tells them apart on few images, if any."""
    oracle = Oracle(task)
    views, rebuilt = _views_with_gradients(task, oracle, tempers=True), oracle.rebuilt
    may_miss = any(each.code == "not-rebuilt" for each in oracle.adaptations)
    if rebuilt:
        may_miss = rebuilt.branches_in_sight or bool(INCOMPLETE & rebuilt.slopes.keys())
    return views if may_miss else views[:1]


def _views_with_gradients(task: Task, oracle: Oracle, tempers: bool = False) -> list[Surrogate]:
    probes, rebuilt = oracle.probes, oracle.rebuilt
    # Of two alike the first is kept. A rebuilt model knows only one way through any branches.
    routes = ["rebuilt", "own-gradient", "bridge"] if rebuilt else ["own-gradient", "bridge"]
    if rebuilt and rebuilt.branches_in_sight:
        routes = ["own-gradient", "unblocked", "rebuilt", "bridge"]
    elif any(each.code == "not-rebuilt" for each in oracle.adaptations):
        routes.insert(1, "unblocked")
    views = dict.fromkeys(routes, (task.model, oracle.own_scores))
    if rebuilt:
        views["rebuilt"] = rebuilt.model, rebuilt.scores
    if undefended := task.model.undefended:
        views["transfer"] = undefended, Scores.of(undefended, probes)
    surrogates: list[Surrogate] = []
    gradients: list[Tensor] = []
    for route, (model, scores) in views.items():
        relaxation = Relaxation(
            bridges=route == "bridge",
            unblocks=route == "unblocked",
            tap=scores.tap,
            tempers=tempers,
        )
        slopes = rebuilt.slopes if rebuilt and route == "rebuilt" else {}
        if route == "rebuilt" and not slopes and "unblocked" in (each.route for each in surrogates):
            continue
        view = relaxed(model, relaxation)
        surrogate = Surrogate(route, view, relaxation, scores, probes, task, slopes)
        widen_if_faithful(surrogate.model, relaxation, probes)
        try:
            gradient = surrogate.probe()
        except RuntimeError as error:
            if relaxation.unblocks:  # The model needs its `detach`, as before a NumPy step.
                continue
            # The model may overwrite what a wider slope needs.
            if not (relaxation.widens and "inplace" in str(error).replace("-", "")):
                raise
            gradient = None
        if gradient is None and relaxation.widens:
            relaxation.widens = False
            gradient = surrogate.probe()
        if gradient is not None and not any(_alike(gradient, other) for other in gradients):
            if not (route == "own-gradient" and gradients and rebuilt and rebuilt.supersedes):
                surrogates.append(surrogate)
            gradients.append(gradient)
    return surrogates


def _alike(gradient: Tensor, other: Tensor) -> bool:
    return bool((gradient.sign() == other.sign()).float().mean() > ALIKE)
