"""The kit's checks of threats, of attacks on parameters, and of attacks under a query limit."""

import pytest
import torch

import harness
from harness.authoring.contract import Contract
from harness.authoring.lighting import Lighting
from harness.authoring.pytest_plugin import CHECKS, THREAT_CHECKS
from harness.authoring.threat_contract import ThreatContract
from harness.search import NORMS
from toys import suite


def failures(contract, checks):
    failed = {}
    for check in checks:
        try:
            getattr(contract, check)()
        except (AssertionError, harness.InputError) as error:
            failed[check] = str(error)
    return failed


class Wider(Lighting):
    gain: float = 0.1

    def limits(self, eps):
        return {"brightness": eps / 2, "contrast": self.gain + 3 * eps}


class Curved(Lighting):
    def limits(self, eps):
        return {"brightness": eps**0.5, "contrast": 0}


class Shrinking(Lighting):
    def limits(self, eps):
        return {"brightness": eps, "contrast": 1 - eps}


class MultipliedByZero(Lighting):
    def render(self, images, parameters):
        return images * parameters[:, 1].view(-1, 1, 1, 1)


class MeanOfTheBatch(Lighting):
    def render(self, images, parameters):
        return images + parameters[:, 1].view(-1, 1, 1, 1) * (images - images.mean())


class Band(harness.Threat):
    name = "band"

    def distance(self, images, clean):
        return (images - clean).abs().flatten(1).amax(1)

    def nearest(self, images, clean, eps):
        return images.clamp(clean - eps, clean + eps).clamp(0, 1)


class Unclipped(Band):
    def nearest(self, images, clean, eps):
        return images.clamp(clean - eps, clean + eps)


class InPlace(Band):
    def nearest(self, images, clean, eps):
        return images.copy_(super().nearest(images, clean, eps))


@pytest.mark.parametrize(
    ("threat", "failing"),
    [
        (Lighting, set()),
        (Wider, set()),
        (Band, set()),
        (Curved, {"no_change_is_free", "nearest_is_allowed"}),
        (Shrinking, {"nearest_is_allowed"}),
        (MultipliedByZero, {"no_change_is_free"}),
        (MeanOfTheBatch, {"each_image_alone"}),
        (Unclipped, {"nearest_is_allowed"}),
        (InPlace, {"inputs_untouched"}),
    ],
)
def test_the_kit_catches_each_fault_of_a_threat(threat, failing):
    assert set(failures(ThreatContract(threat(eps=[0.1, 0.2])), THREAT_CHECKS[:-1])) == failing


@pytest.mark.parametrize("norm", NORMS)
def test_the_norm_balls_pass_it(norm):
    ball = type(NORMS[norm])(eps=[0.1, 0.5] if norm == "linf" else [1, 3])
    assert not failures(ThreatContract(ball), THREAT_CHECKS[:-1])


def test_the_size_of_parameters_is_the_least_budget_that_allows_them():
    parameters = torch.tensor([[0.1, 0.0], [0.0, -0.7], [0.0, 0.05]])
    assert Wider(eps=1).size(parameters).tolist() == pytest.approx([0.2, 0.2, 0])


@pytest.mark.parametrize(
    ("threat", "words"),
    [(Curved, "Give it a `size`"), (MultipliedByZero, "when every parameter is 0")],
)
def test_a_run_refuses_a_faulty_transformation_before_any_work(threat, words):
    class Plugin:
        @harness.hookimpl
        def harness_threats(self):
            return {"lighting": threat}

    written = suite(["strongest"]) | {"threats": {"t": {"use": "lighting", "eps": 0.2}}}
    with pytest.raises(harness.InputError, match=words):
        harness.check(written, plugins=[Plugin()])


def test_an_attack_on_parameters_is_tried_under_lighting():
    @harness.attack(norms=[], transformations=True, gradient=False, goals=["untargeted"])
    def too_bright(task):
        return task.threat.unchanged(task.images) + 2 * task.eps

    with pytest.raises(AssertionError, match=r"under lighting.*`brightness`, outside the budget"):
        Contract(too_bright, {}).budget_and_bounds()


@pytest.mark.parametrize(
    ("query", "gradient", "words"),
    [
        (lambda task, images: task.ask(images), False, None),
        (lambda task, images: task.model.predict(images), False, "asks through task.ask"),
        (lambda task, images: task.ask(images), True, "gradient=False"),
    ],
)
def test_a_metered_attack_is_tried_under_a_query_limit(query, gradient, words):
    @harness.attack(norms=["linf"], gradient=gradient, metered=True)
    def guess(task):
        tries = [task.region.random(task.generator) for _ in range(30)]
        margins = torch.stack([task.criterion.margin(query(task, each)) for each in tries])
        return torch.stack(tries)[margins.argmax(0), range(len(task.images))]

    failed = failures(Contract(guess, {}), CHECKS[:1])
    assert words in failed["budget_and_bounds"] if words else not failed
