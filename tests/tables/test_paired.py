import numpy as np
import pytest
from scipy import stats

from harness.reporting import holm, interval, paired_test

COUNTS = [(12, 3, 100), (0, 9, 500), (250, 0, 500), (40, 41, 90), (1, 0, 1), (0, 0, 50), (7, 0, 7)]


def scores(only_a, only_b, count):
    counts = only_a, only_b, count - only_a - only_b
    return np.repeat([1, 0, 1], counts), np.repeat([0, 1, 1], counts)


@pytest.mark.parametrize(("only_a", "only_b", "count"), COUNTS)
def test_p_value_and_interval_agree_with_scipy(only_a, only_b, count):
    found = paired_test(*scores(only_a, only_b, count))
    expected = stats.binomtest(only_a, only_a + only_b).pvalue if only_a + only_b else 1
    assert found.p_value == pytest.approx(expected, rel=1e-8)
    assert found.difference == pytest.approx((only_a - only_b) / count)
    ties = count - only_a - only_b
    for limit, extra, share in (
        (found.ci_low, (0, 1, 0), 0.025),
        (found.ci_high, (1, 0, 0), 0.975),
    ):
        weights = np.add((only_a, only_b, ties), extra)
        draws = stats.dirichlet(weights[weights > 0]).rvs(100_000, random_state=0)
        gaps = draws @ np.array([1, -1, 0])[weights > 0]
        assert limit == pytest.approx(np.quantile(gaps, share), abs=0.08 * gaps.std() + 1e-6)


@pytest.mark.parametrize("successes", [0, 1, 37, 100])
def test_interval_of_one_figure_agrees_with_scipy(successes):
    assert interval(successes, 100) == pytest.approx(
        stats.binomtest(successes, 100).proportion_ci()
    )


def test_interval_leaves_out_zero_exactly_when_the_test_rejects():
    for only_a in range(25):
        for only_b in range(0, 25, 3):
            found = paired_test(*scores(only_a, only_b, 60))
            assert found.significant == (found.ci_low > 0 or found.ci_high < 0)


@pytest.mark.parametrize(
    ("count", "only_a", "only_b"),
    [(500, 0.1, 0.05), (100, 0.3, 0.3), (50, 0.04, 0), (200, 0.6, 0.01)],
)
def test_intervals_cover_the_truth_and_are_not_needlessly_wide(count, only_a, only_b):
    draws = np.random.default_rng(0).multinomial(count, [only_a, only_b, 1 - only_a - only_b], 1000)
    found = [paired_test(*scores(a, b, count)) for a, b, _ in draws]
    truth = only_a - only_b
    assert np.mean([each.ci_low <= truth <= each.ci_high for each in found]) >= 0.95
    normal_width = 2 * 1.96 * np.sqrt((only_a + only_b - truth**2) / count)
    assert np.mean([each.ci_high - each.ci_low for each in found]) < normal_width + 5 / count
    limits = np.array([interval(a, count) for a in draws[:, 0]])
    assert np.mean((limits[:, 0] <= only_a) & (only_a <= limits[:, 1])) >= 0.95


def test_a_random_model_as_good_as_a_fixed_one_is_rarely_called_different():
    generator = np.random.default_rng(0)
    found = [
        paired_test(generator.binomial(32, 0.97, 100) / 32, generator.random(100) < 0.97)
        for _ in range(300)
    ]
    assert np.mean([each.significant for each in found]) <= 0.05
    assert np.mean([each.ci_low <= 0 <= each.ci_high for each in found]) >= 0.95


@pytest.mark.parametrize("comparisons", [1, 20])
def test_the_images_needed_do_settle_it_four_times_in_five(comparisons):
    needed = paired_test(*scores(30, 20, 500)).images_needed(comparisons)
    a, b, _ = np.random.default_rng(0).multinomial(needed, [0.06, 0.04, 0.9], 4000).T
    p_values = 2 * stats.binom.cdf(np.minimum(a, b), a + b, 0.5)
    assert np.mean(p_values < 0.05 / comparisons) == pytest.approx(0.8, abs=0.03)


def test_holm_by_hand():
    found = holm([0.01, 0.04, np.nan, 0.03, 0.005, 0.9])
    assert found == pytest.approx([0.04, 0.09, np.nan, 0.09, 0.025, 0.9], nan_ok=True)
    assert list(holm([0.6, 0.7])) == [1, 1] and not len(holm([]))
