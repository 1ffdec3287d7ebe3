"""Asks the model where its decision boundaries are, at each budget.

The model is run on two kinds of image only: clean ones, with gradients, and randomly perturbed
ones, without. `_Noise.scores` runs the second kind, whose directions depend on the seed alone.

Gradients describe a small step well. At a large one most images fall into a few classes, as they
do under noise. Which holds at a budget is measured: `linearity` is the share of the gradients'
prediction for the noise that came true.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from harness import Threat
from harness.search import NORMS, Steering, are_probabilities, derive_seed, logits_of_probabilities
from harness_susceptibility.contract import Distances, measure
from harness_susceptibility.survey import Survey

# The share of the lost linearity that follows the classes' joint response to noise.
JOINT_SHARE = 0.5
# Votes are soft within this share of the typical change in a rival's score.
SOFTNESS = 0.1
BLUR = (0.25, 1.0, 0.25)
JACOBIAN_VALUES = 2**25

Scorer = Callable[[Tensor], Tensor]


@measure(size=4000, budgeted=True, reads_layer=False)
def boundary(survey: Survey, threat: Threat, *, rivals: PositiveInt = 9) -> Iterator[Distances]:
    """Where gradients at clean images and the response to noise put the boundaries, per budget.

    Each image takes a gradient for its own class and for its `rivals` likeliest others.
    """
    images = survey.images()
    labels = torch.tensor(survey.labels, device=images.device)
    steering = Steering(survey.model, images)
    outputs = steering(images)
    scorer = _scorer(outputs)
    clean = scorer(outputs)
    own = functional.one_hot(labels, survey.classes).bool()
    # What any untargeted attack wants: less of the own class, and more of its likeliest rivals.
    aim = clean.masked_fill(own, -torch.inf).softmax(1) - own.float()
    tracked = clean.masked_fill(own, torch.inf).topk(min(1 + rivals, survey.classes)).indices
    noise = _Noise.draw(images, threat.norm, derive_seed(survey.seed, "noise"))
    tangents = torch.zeros(len(threat.eps), 1 + len(noise.directions), *tracked.shape).to(images)
    if survey.model.differentiable:
        step = max(
            1, min(steering.batch_size, JACOBIAN_VALUES // tracked.shape[1] // images[0].numel())
        )
        for rows in torch.arange(len(images)).split(step):
            jacobian = _jacobian(steering, scorer, images[rows], tracked[rows])
            wanted = aim[rows].gather(1, tracked[rows])
            tangents[:, :, rows] = _tangents(jacobian, wanted, noise[rows], threat)

    for eps, tangent in zip(threat.eps, tangents, strict=True):
        noisy = noise.scores(eps, lambda batch: scorer(steering(batch)))
        expected = _extrapolate(noisy, tangent, tracked, aim)
        votes = _votes(clean, expected, own)
        shares = survey.class_means(votes.cpu().numpy())
        # Images per flip. Half a vote keeps the distance finite where none is expected.
        half_vote = 0.5 * survey.classes / len(survey)
        yield Distances(1 / (shares + half_vote), flips=shares * survey.counts[:, None])


def _scorer(outputs: Tensor) -> Scorer:
    """Turns outputs into finite, centred logits, even if they are probabilities."""
    probabilities = are_probabilities(outputs, tolerance=0.02)  # They may come from bfloat16.
    finite = outputs[outputs.isfinite()]
    low, high = map(float, finite.aminmax())

    def scores(outputs: Tensor) -> Tensor:
        logits = outputs.nan_to_num(low, high, low)
        logits = logits_of_probabilities(logits) if probabilities else logits
        return logits - logits.mean(1, keepdim=True)

    return scores


@dataclass(frozen=True)
class _Noise:
    """Random directions for each image: two kinds, then the same two reversed."""

    images: Tensor
    directions: Tensor
    norm: str

    @classmethod
    def draw(cls, images: Tensor, norm: str, seed: int) -> "_Noise":
        generator = torch.Generator(images.device).manual_seed(seed)
        white, coloured, grey = (
            torch.empty_like(like).normal_(generator=generator)
            for like in (images, images, images[:, :1])
        )
        # Attacks are not white: neighbouring pixels, and a pixel's channels, tend to move together.
        blur = images.new_tensor(BLUR).outer(images.new_tensor(BLUR))[None, None]
        planes = (coloured + grey).flatten(0, 1)[:, None]
        smooth = functional.conv2d(planes, blur, padding=1).view_as(images)
        return cls(images, torch.stack([white, smooth, -white, -smooth]), norm)

    def __getitem__(self, rows: Tensor) -> "_Noise":
        return _Noise(self.images[rows], self.directions[:, rows], self.norm)

    def scores(self, eps: float, model: Scorer) -> Tensor:
        return torch.stack([model(self.moved(way, eps)) for way in self.directions])

    def moved(self, direction: Tensor, eps: float) -> Tensor:
        """The images after the whole budget is spent along `direction`."""
        norm = NORMS[self.norm]
        if self.norm in ("l0", "l1"):  # The box stops each pixel, so the step is on many.
            pixels = eps / direction.shape[1] if self.norm == "l1" else eps
            step = norm.project(NORMS["l0"].project(direction, pixels).sign(), eps)
        else:
            step = eps * norm.steepest(direction)
        return (self.images + step).clamp(0, 1)


@torch.enable_grad()
def _jacobian(steering: Steering, scorer: Scorer, images: Tensor, tracked: Tensor) -> Tensor:
    """For each clean image, the gradient of each tracked class's score."""
    images = images.detach().requires_grad_()
    scores = scorer(steering.forward(images)).gather(1, tracked).sum(0)
    gradients = [torch.autograd.grad(each, images, retain_graph=True)[0] for each in scores]
    return torch.stack(gradients, 1).flatten(2)


def _tangents(jacobian: Tensor, aim: Tensor, noise: _Noise, threat: Threat) -> Tensor:
    """First-order changes of the tracked scores, by budget: along the aim, then along the noise."""
    directions = (aim[:, None] @ jacobian).view_as(noise.images), *noise.directions

    def changes(eps: float) -> Tensor:
        steps = torch.stack([noise.moved(way, eps) - noise.images for way in directions], 1)
        return (steps.flatten(2) @ jacobian.mT).transpose(0, 1)

    return torch.stack([changes(eps) for eps in threat.eps])


def _extrapolate(noisy: Tensor, tangents: Tensor, tracked: Tensor, aim: Tensor) -> Tensor:
    """The scores expected after an aimed step: those under noise, plus what aiming adds."""
    forth, back = noisy.chunk(2)
    swing, foreseen_swing = forth - back, torch.sub(*tangents[1:].chunk(2))
    agreement = (swing.gather(2, tracked.expand(len(swing), -1, -1)) * foreseen_swing).sum()
    linearity = (agreement / foreseen_swing.square().sum()).nan_to_num(0).clamp(0, 1)

    # A step toward a class also raises the classes that swing with it under noise.
    joint = aim @ swing.flatten(0, 1).T.cov()
    joint = (joint / joint.abs().max()).nan_to_num(0)
    # That also stands in for the gradients of the classes that are not tracked.
    known, guessed = tangents[0] - tangents[1:].mean(0), joint.gather(1, tracked)
    scales = ((known * guessed).sum(1) / guessed.square().sum(1)).nan_to_num(0, 0, 0).clamp(min=0)
    aimed = (scales[:, None] * joint).scatter(1, tracked, known)
    joint = (joint * (aimed.norm() / joint.norm())).nan_to_num(0, 0, 0)
    gain: Tensor = linearity * aimed + JOINT_SHARE * (1 - linearity) * joint
    return noisy.mean(0) + linearity * gain


def _votes(clean: Tensor, expected: Tensor, own: Tensor) -> Tensor:
    """Each image's chance of landing in each wrong class.

    Only the rivals set the softness: some losses keep them close together, far below the own class.
    """
    changes = (expected - clean)[~own].view(len(own), -1)
    spread = changes.var(1, correction=0).mean().sqrt()
    softness = (SOFTNESS * spread).clamp(min=1e-6 * clean.std() + 1e-30)
    return (expected / softness).softmax(1).masked_fill(own, 0)
