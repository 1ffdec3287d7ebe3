"""Certificates for the toy linear model, a threat that is no ball, and attacks by queries."""

from typing import ClassVar

import torch

import harness
import toys


def _is_linear(setting):
    if not isinstance(setting.model.network, torch.nn.Sequential):
        raise harness.Skip("it has no rule for Through")


@harness.certificate(norms=["linf", "l2"], check=_is_linear)
def closed_form(task, *, slack: float = 1.0, alpha: float = 0.0, refutes: bool = False):
    """Exact, unless it proves only what would hold at `slack` times the budget."""
    reach = toys.boundary_distances(task.model.network, task.images, task.threat.name)
    found = _across(task.model.network, task) if refutes else None
    return harness.Proof(reach > slack * task.eps, found, alpha)


def _across(model, task):
    """The whole budget toward the class that it brings nearest."""
    weights, outputs = model[1].weight.detach(), model(task.images).detach()
    slopes = weights - weights[task.labels, None]
    steps = task.threat.steepest(slopes.reshape(-1, *toys.SHAPE)).view_as(slopes) * task.eps
    gains = outputs + (steps * slopes).sum(2)
    best = gains.scatter(1, task.labels[:, None], -torch.inf).argmax(1)
    return task.images + steps[torch.arange(len(best)), best].view_as(task.images)


class Tilt(harness.Transformation):
    """Brightens the left half by eps levels at most, and the top by `lift`."""

    name = "tilt"
    eps_name = "angle"
    units: ClassVar = {"eps": "°", "lift": " px"}

    lift: float = 3

    def limits(self, eps):
        return {"left": eps, "top": self.lift}

    def size(self, parameters):
        return parameters[:, 0].abs()

    def render(self, images, parameters):
        images[..., :3] += parameters[:, 0].view(-1, 1, 1, 1) / 255
        images[..., :3, :] += parameters[:, 1].view(-1, 1, 1, 1) / 255
        return images


@harness.attack(norms=["tilt"], gradient=False)
def corner(task):
    return task.threat.reach(task.eps, task.images).expand(len(task.images), -1) * 1.0


def _is_limited(setting):
    if not setting.threat.queries:
        raise harness.Skip("it needs a query limit")


@harness.attack(norms=["linf"], gradient=False, metered=True, check=_is_limited)
def late(task, *, wait: int = 0):
    """Wastes `wait` queries, then breaks one more image with each query, if it can be broken."""
    broken = _across(toys.linear(), task)
    for query in range(task.threat.queries):
        is_due = torch.arange(len(broken)).view(-1, 1, 1, 1) + wait <= query
        task.ask(broken.where(is_due, task.images))
    return task.images


class Plugin:
    @harness.hookimpl
    def harness_certificates(self):
        return {"closed-form": closed_form}

    @harness.hookimpl
    def harness_threats(self):
        return {"tilt": Tilt}

    @harness.hookimpl
    def harness_attacks(self):
        return {"corner": corner, "late": late}


def nudged(share=0.25):
    """The toy model with other weights, which still gets most images right."""
    model = toys.linear()
    for own, other in zip(model.parameters(), toys.linear(seed=1).parameters(), strict=True):
        own.data += share * other.data
    return model


def proved_share(eps, norm="linf"):
    return float(
        (toys.boundary_distances(toys.linear(), toys.labelled()[0], norm) > eps).double().mean()
    )


def certified(attacks=("fgsm",), model=None, eps=0.01, **options):
    """A suite with the certificate, which gets the options."""
    return toys.suite(attacks, model, eps=eps, certificates={"closed-form": options})
