import numpy as np
import pytest
import torch
from scipy.stats import beta, binom, norm

from harness_smoothing.sequential import fewest_draws, looks, passes


def chance_to_pass(plan, rate):
    """Draw by draw, with no shortcut."""
    by_count, passed = np.ones(1), 0
    for look in plan:
        while len(by_count) <= look.draws:
            by_count = np.r_[by_count * (1 - rate), 0] + np.r_[0, by_count * rate]
        passed += by_count[: look.passing + 1].sum()
        by_count[: look.passing + 1] = by_count[look.hopeful + 1 :] = 0
    return passed


@pytest.mark.parametrize("alpha", [0.05, 1e-3, 1e-9])
@pytest.mark.parametrize(("limit", "max_draws"), [(0.5, 2000), (0.16, 333), (0.02, 1500)])
def test_the_error_is_at_most_alpha_and_not_far_below(limit, max_draws, alpha):
    plan = list(looks(limit, alpha, max_draws))
    assert plan[-1].draws <= max_draws
    assert 0.6 * alpha < chance_to_pass(plan, limit) <= alpha * (1 + 1e-9)
    assert chance_to_pass(plan, 1.1 * limit) < chance_to_pass(plan, limit)


@pytest.mark.parametrize("limit", [0.5, 0.1, 0.001])
def test_the_fewest_draws_pass_a_flawless_image_and_one_less_does_not(limit):
    needed = int(np.ceil(fewest_draws(limit, 0.001)))
    assert max(look.passing for look in looks(limit, 0.001, needed)) == 0
    assert max(look.passing for look in looks(limit, 0.001, needed - 1)) == -1


def test_it_passes_nearly_as_many_as_clopper_and_pearson_with_a_twentieth_of_the_draws():
    rates = norm.sf(norm.ppf((np.arange(4000) + 0.5) / 4000, 2, 1.5))
    generator, drawn, losses = np.random.default_rng(0), [], []

    def count_errors(rows, draws):
        drawn.append(len(rows) * draws)
        return torch.from_numpy(generator.binomial(draws, rates[rows.numpy()]))

    limits = norm.sf([0.5, 1.5, 2.5, 3.5])
    for limit in limits:
        most = binom.ppf(0.001, 100_000, limit) - 1
        assert beta.isf(0.001, most + 1, 100_000 - most) < limit
        passed = passes(count_errors, torch.arange(len(rates)), looks(limit, 0.001, 100_000))
        losses.append(binom.cdf(most, 100_000, rates).mean() - passed.numpy().mean())
    assert max(losses) < 0.005 and sum(drawn) / len(rates) / len(limits) < 5000
