"""The views of a model that can guide a search, and the probes that find which ones work."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from harness import Classifier, Steering, Task, gradient_if_any, seeded
from harness_strongest.relaxed import ACTIVATIONS, STAIRCASES, Relaxation, relaxed
from harness_strongest.scores import HUGE, Scores
from harness_strongest.scripted import blurred_script

PROBE_IMAGES = 16
PROBE_SOFTNESS = 0.3
RANDOM_MODEL_DRAWS = 16
ROUTES = {
    "own-gradient": "the model's own gradient reaches the pixels",
    "bridge": "the gradient skips from the first weighted layer to the pixels, past a step that "
    "blocks or distorts it",
    "transfer": "the gradient comes from the model without its defenses",
}


def note_adaptation(task: Task, code: str, why: str) -> None:
    task.notes.setdefault("adaptations", []).append({"code": code, "why": why})


def probes_for(task: Task) -> Tensor:
    """Some of the images, as they are and moved as far as the budget allows."""
    count = max(2, min(PROBE_IMAGES, task.model.profile.batch_size // 2))
    clean = task.images[torch.arange(count) % len(task.images)]
    direction = task.norm.steepest(task.norm.random(clean, 1.0, task.generator))
    return torch.cat([clean, (clean + task.eps * direction).clamp(0, 1)])


class Gauge:
    """Measures candidates on the model in float32, through its scores."""

    def __init__(self, task: Task, probes: Tensor) -> None:
        self.scores = Scores.of(task.model, probes)
        relaxation = Relaxation(tap=self.scores.tap)
        view = relaxed(task.model, relaxation)
        _widen_if_faithful(view, relaxation, probes)
        relaxation.widens &= relaxation.saturated
        self.model = view if relaxation.tap or relaxation.widens else task.model
        self.steering = Steering(self.model, probes, bfloat16=False)
        if self.scores.tap:
            name = self.scores.tap[0].__name__
            why = f"an earlier result of `{name}` already orders the classes, undistorted"
            note_adaptation(task, "hidden-logits", why)
        if self.scores.takes_log:
            note_adaptation(task, "probabilities", "the scores are probabilities: took their log")
        if relaxation.widens:
            note_adaptation(task, "saturated", "a tanh or sigmoid is flat: its input breaks ties")
        if task.model.random:
            why = (
                f"the output changes between calls: a gradient averages {self.steering.draws} "
                f"draws and a comparison {RANDOM_MODEL_DRAWS}"
            )
            note_adaptation(task, "random", why)

    def outputs(self, images: Tensor) -> Tensor:
        if not self.model.random:
            return self.steering(images)
        draws = [self.steering(images).clamp(-HUGE, HUGE) for _ in range(RANDOM_MODEL_DRAWS)]
        return torch.stack(draws).mean(0)


@dataclass
class Guide:
    """A source of gradients."""

    route: str
    model: Classifier
    relaxation: Relaxation
    scores: Scores
    probes: Tensor

    @cached_property
    def fast(self) -> Steering:
        self.relaxation.softness = PROBE_SOFTNESS
        return Steering(self.model, self.probes)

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

    def note(self, task: Task, how_chosen: str) -> None:
        note_adaptation(task, self.route, ROUTES[self.route] + how_chosen)
        changed = self.relaxation.changed if self.relaxation.widens else set()
        if names := ", ".join(sorted(changed & set(STAIRCASES.values()))):
            note_adaptation(task, "straight-through", f"{names} has no slope: gave it a slope of 1")
        if names := ", ".join(sorted(changed & set(ACTIVATIONS.values()))):
            why = f"{names} hides what a longer step would do: blurred the derivative"
            note_adaptation(task, "surrogate-gradient", why)

    def probe(self) -> Tensor | None:
        """The gradient of a fixed mix of the scores, or None if this view gives none."""

        def mixed_scores(images: Tensor) -> Tensor:
            scores = self.scores(self.model(images))
            return scores * torch.linspace(-1, 1, scores.shape[1], device=scores.device)

        with seeded(0), self.softened(PROBE_SOFTNESS):
            gradient = gradient_if_any(mixed_scores, self.probes)
        return gradient if gradient is not None and gradient.any() else None


def working_guides(task: Task, scores: Scores, probes: Tensor) -> list[Guide]:
    """The views that give a gradient, without those that repeat an earlier one's."""
    views = {"own-gradient": task.model, "bridge": task.model}
    if task.model.undefended:
        views["transfer"] = task.model.undefended
    guides: list[Guide] = []
    gradients: list[Tensor] = []
    for route, model in views.items():
        found = scores if model is task.model else Scores.of(model, probes)
        relaxation = Relaxation(bridges=route == "bridge", tap=found.tap)
        guide = Guide(route, relaxed(model, relaxation), relaxation, found, probes)
        _widen_if_faithful(guide.model, relaxation, probes)
        try:
            gradient = guide.probe()
        except RuntimeError as error:  # The model may overwrite what a wider slope needs.
            if not (relaxation.widens and "inplace" in str(error).replace("-", "")):
                raise
            gradient = None
        if gradient is None and relaxation.widens:
            relaxation.widens = False
            gradient = guide.probe()
        if gradient is not None and not any(_alike(gradient, other) for other in gradients):
            guides.append(guide)
            gradients.append(gradient)
    return guides


def _widen_if_faithful(view: Classifier, relaxation: Relaxation, probes: Tensor) -> None:
    """A model that counts on an activation working in place would compute something else."""

    def outputs(widens: bool) -> Tensor:
        relaxation.widens = widens
        with seeded(0), torch.no_grad():
            return view.outputs(probes).nan_to_num(0, 0, 0)

    plain = outputs(widens=False)
    try:
        error = (outputs(widens=True) - plain).norm()
        relaxation.widens = bool(error <= 0.05 * (plain - plain.mean(1, keepdim=True)).norm())
    except RuntimeError:
        relaxation.widens = False


def _alike(gradient: Tensor, other: Tensor) -> bool:
    return bool((gradient.sign() == other.sign()).float().mean() > 0.99)
