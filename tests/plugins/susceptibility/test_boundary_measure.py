import numpy as np
import pytest
import torch
from surveys import survey_under
from torch import nn

from harness.search import NORMS
from harness.threats.norms import Linf
from harness_susceptibility.boundary import boundary

BUDGETS = Linf(eps=[0.03, 0.2])


def images(count=300):
    return torch.rand(count, 1, 4, 4, generator=torch.Generator().manual_seed(0))


def linear(classes=5):
    layer = nn.Linear(16, classes)
    with torch.no_grad():
        layer.weight.normal_(0, 5, generator=torch.Generator().manual_seed(1))
        layer.bias.copy_(-layer.weight.sum(1) / 2)
    return nn.Sequential(nn.Flatten(), layer)


class Around(nn.Module):
    def __init__(self, inner, before=None, after=None):
        super().__init__()
        self.inner, self.before, self.after = inner, before or nn.Identity(), after or nn.Identity()

    def forward(self, pixels):
        return self.after(self.inner(self.before(pixels)))


def flips(module, threat=BUDGETS):
    return np.array([each.flips for each in boundary(survey_under(module, images()), threat)])


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.05), ("l2", 0.2)])
def test_two_linear_classes_flip_as_the_closed_form_says(norm, eps):
    model, pixels = linear(2), 0.2 + 0.6 * images(2000)
    gaps = model(pixels).detach().diff()[:, 0]
    reach = eps * model[1].weight.detach().diff(dim=0).norm(1 if norm == "linf" else 2)
    (found,) = boundary(survey_under(model, pixels), type(NORMS[norm])(eps=eps))
    expected = [((-reach < gaps) & (gaps < 0)).sum(), ((gaps > 0) & (gaps < reach)).sum()]
    np.testing.assert_allclose([found.flips[0, 1], found.flips[1, 0]], expected, rtol=0.04)


def test_large_budgets_fall_into_a_class_that_no_gradient_shows():
    class Sink(nn.Module):
        """The last class wins once the flat lower half of an image is roughened."""

        def __init__(self):
            super().__init__()
            self.plain = linear(3)

        def forward(self, pixels):
            roughness = (pixels[:, 0, 2:] - 0.5).abs().mean((1, 2))[:, None]
            return torch.cat([self.plain(pixels), 2000 * (roughness - 0.1).relu() - 50], 1)

    pixels = images()
    pixels[:, :, 2:] = 0.5
    small, large = (
        np.nansum(each.flips, 0) for each in boundary(survey_under(Sink(), pixels), BUDGETS)
    )
    assert small[3] < 1e-6 * small.sum()
    assert large[3] > 0.95 * large.sum()


def test_no_query_depends_on_a_gradient():
    def queries(gradient_sign):
        seen = []

        def note(pixels):
            seen.append((pixels.detach().clone(), pixels.requires_grad))
            return pixels.detach() + gradient_sign * (pixels - pixels.detach())

        survey = survey_under(Around(linear(), before=note), images())
        seen.clear()
        return [each.flips for each in boundary(survey, BUDGETS)], seen

    (honest, asked), (misled, asked_again) = queries(1), queries(-1 * torch.arange(4.0))
    assert not np.allclose(honest, misled)
    assert torch.cat([each for each, _ in asked]).equal(
        torch.cat([each for each, _ in asked_again])
    )
    assert torch.cat([each for each, with_gradient in asked if with_gradient]).equal(images())


@pytest.mark.parametrize(
    "after", [lambda z: z.softmax(1), lambda z: z.log_softmax(1), lambda z: z - 100]
)
def test_the_form_of_the_output_does_not_matter(after):
    np.testing.assert_allclose(flips(Around(linear(), after=after)), flips(linear()), atol=0.3)


@pytest.mark.parametrize(
    "changes",
    [
        {"before": lambda pixels: torch.from_numpy(pixels.numpy())},
        {"before": lambda pixels: pixels.round()},
        {"before": lambda pixels: (pixels - 0.1).relu().sqrt()},
        {"after": lambda logits: logits.relu().log()},
    ],
    ids=["no gradient", "zero gradient", "NaN gradient", "−∞ outputs"],
)
def test_awkward_models_get_a_finite_answer(changes):
    found = flips(Around(linear(), **changes))
    assert np.isfinite(found).all()
    assert found[1].sum() > found[0].sum() > 0


@pytest.mark.parametrize("norm", ["l0", "l1"])
def test_sparse_budgets_reach_past_one_pixel(norm):
    one, three = flips(linear(), type(NORMS[norm])(eps=[1, 3])).sum((1, 2))
    assert 0 < one < 0.9 * len(images()) < three


def test_a_thousand_classes_cost_no_more_passes_than_ten():
    def cost(classes):
        survey = survey_under(linear(classes), images())
        list(boundary(survey, BUDGETS))
        return survey.model.cost

    assert cost(1000) == cost(10)


def test_rivals_that_lie_close_together_are_told_apart():
    """As after reverse cross-entropy: the first class stands far from four nearly equal ones."""

    def squeezed(logits):
        return torch.cat([logits[:, :1] + 8, 1e-3 * (logits[:, 1:] + 100 * torch.eye(4)[2])], 1)

    model = Around(linear(), after=squeezed)
    _, large = boundary(survey_under(model, images()[model(images()).argmax(1) == 0]), BUDGETS)
    assert large.flips[0, 3] > 0.99 * large.flips[0].sum()
