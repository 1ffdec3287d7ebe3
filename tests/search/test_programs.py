import io

import pytest
import torch
from torch import nn

from harness.search import Classifier, Steering, seeded
from harness_attacks.adaptive.relaxed import Relaxation, relaxed
from harness_imported.torch_files import Exported, Scripted

pytestmark = pytest.mark.filterwarnings("ignore")


class Network(nn.Module):
    """It has a class token, and flattens with `.view` to sizes that a trace fixes."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8)
        self.token, self.linear = nn.Parameter(torch.randn(1, 4)), nn.Linear(36, 5)
        self.norm.running_mean.normal_(std=0.2)

    def forward(self, images):
        maps = nn.functional.max_pool2d(self.norm(self.conv(images)).relu_(), 2)
        count = images.shape[0]
        features = torch.cat([maps.view(count, -1), self.token.expand(count, -1)], 1)
        return {"logits": self.linear(features)}


class Branching(Network):
    def forward(self, images):
        maps = self.conv(images if bool(images.max() < 2) else images / 255)
        return maps.mean((2, 3))


class BatchInTheMiddle(Network):
    def forward(self, images):
        tokens = self.conv(images).transpose(0, 1).reshape(8, images.shape[0], 16)
        return tokens.sum(0)


class Blocked(Network):
    def forward(self, images):
        with torch.no_grad():
            maps = self.conv(images)
        return maps.mean((2, 3)) + images.mean((1, 2, 3))[:, None]


def saved(save, program):
    save(program, file := io.BytesIO())
    return file.getvalue()


def exported(network, batch, shapes=None):
    return torch.export.export(network, (torch.rand(batch, 3, 8, 8),), dynamic_shapes=shapes)


FORMS = {
    "scripted": lambda net: Scripted(saved(torch.jit.save, torch.jit.script(net))),
    "traced and frozen, in memory": lambda net: torch.jit.freeze(
        torch.jit.trace(net, torch.rand(1, 3, 8, 8), strict=False)
    ),
    "exported for one image": lambda net: Exported(saved(torch.export.save, exported(net, 1))),
    "exported for five images": lambda net: Exported(saved(torch.export.save, exported(net, 5))),
    "exported, in memory": lambda net: exported(net, 3, [{0: torch.export.Dim.AUTO}]).module(),
}


def steered(build, form, largest=1):
    """The choices, once the steering has given the outputs and gradients of the plain network."""
    with seeded(0):
        network, images = build().eval(), torch.rand(11, 3, 8, 8)
        program = FORMS[form](network)
    steering = Steering(Classifier(program), images, bfloat16=False)
    plain = Steering(Classifier(network), images, copy=False)
    for batch in (images * largest, images[:1]):
        found, expected = (each.gradient(batch, torch.square) for each in (steering, plain))
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    return steering.choices


@pytest.mark.parametrize("form", FORMS)
def test_a_program_gets_the_fast_path_at_any_batch_size(form):
    choices = steered(Network, form)
    assert choices["program_unpacked"] and choices["channels_last"]
    assert choices["batch_norm_folded"] == ("frozen" not in form)


@pytest.mark.parametrize("build", [Branching, BatchInTheMiddle, Blocked])
def test_a_program_that_one_pass_does_not_tell_runs_as_it_is(build):
    assert not steered(build, "scripted", largest=255)["program_unpacked"]


def test_a_view_that_blurs_the_gradient_gets_the_fast_path_too():
    with seeded(0):
        images = torch.rand(4, 3, 8, 8)
        model = Classifier.of(FORMS["exported for one image"](Network().eval()), images)
    view = relaxed(model, Relaxation(softness=0.5, widens=True))
    blurred, plain = (Steering(each, images, bfloat16=False) for each in (view, model))
    assert blurred.choices["program_unpacked"] and blurred.choices["batch_norm_folded"]
    (outputs, gradient), (own, sharp) = (
        each.gradient(images, torch.square) for each in (blurred, plain)
    )
    torch.testing.assert_close(outputs, own)
    assert 0.05 * sharp.norm() < (gradient - sharp).norm() < sharp.norm()
