"""The test of two recipes, against simulated trainings whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from harness.reporting import paired_test, recipe_test
from harness.tables.seeds import recipe_interval

ROUNDS = 300
# What 300 rounds exceed once in a hundred times, if the true rate is 5%.
MOST_FALSE_ALARMS = stats.binom.ppf(0.99, ROUNDS, 0.05)


def trained(random, hardness, seeds, luck, noise=0.3, lead=0.0):
    """Which images each seed holds. Without a `lead`, a half over all seeds and images."""
    suits_recipe = 0.3 * random.normal(size=len(hardness))
    own = noise * random.normal(size=(seeds, len(hardness))) + luck * random.normal(size=(seeds, 1))
    return (hardness + suits_recipe + own < lead).astype(float)


def pairs(images, seeds, luck, noise=0.3, lead=0.0):
    random = np.random.default_rng(0)
    for _ in range(ROUNDS):
        hardness = random.normal(size=images)
        yield [
            trained(random, hardness, *each, noise, ahead)
            for *each, ahead in zip(seeds, luck, (lead, 0), strict=True)
        ]


@pytest.mark.parametrize(
    ("images", "seeds", "luck", "noise"),
    [
        (400, (3, 3), (0.15, 0.15), 0.3),
        (400, (3, 3), (0, 0), 0.01),
        (400, (2, 2), (0.3, 0), 0.01),
        (400, (5, 2), (0.05, 0.3), 0.3),
        (400, (3, 1), (0.15, 0.15), 0.3),
        (20, (3, 3), (0.15, 0.15), 0.3),
    ],
)
def test_false_alarms_stay_within_the_level(images, seeds, luck, noise):
    tests = [recipe_test(a, b) for a, b in pairs(images, seeds, luck, noise)]
    assert sum(each.significant for each in tests) <= MOST_FALSE_ALARMS
    assert all(each.significant == (each.ci_low > 0 or each.ci_high < 0) for each in tests)


def test_a_test_of_images_alone_would_be_fooled_by_lucky_seeds():
    tests = [paired_test(a[0], b[0]) for a, b in pairs(400, (3, 3), (0.15, 0.15))]
    assert sum(each.significant for each in tests) > 4 * MOST_FALSE_ALARMS


def test_a_real_lead_is_found():
    tests = [recipe_test(a, b) for a, b in pairs(400, (3, 3), (0.03, 0.03), lead=0.4)]
    assert sum(each.significant and each.difference > 0 for each in tests) > 0.8 * ROUNDS


def test_where_only_seeds_differ_it_is_the_paired_t_test():
    a, b = np.array([0.5, 0.6, 0.7, 0.55]), np.array([0.45, 0.57, 0.62, 0.5])
    scores = [np.repeat(each[:, None], 100_000, 1) for each in (a, b)]
    test, expected = recipe_test(*scores, same_networks=True), stats.ttest_rel(a, b)
    assert test.p_value == pytest.approx(expected.pvalue, rel=1e-3)
    assert (test.ci_low, test.ci_high) == pytest.approx(expected.confidence_interval(), abs=1e-4)
    assert not recipe_test(*scores).significant


@pytest.mark.parametrize("images", [1, 4])
def test_a_few_images_prove_nothing(images):
    assert not recipe_test(np.ones((3, images)), np.zeros((3, images))).significant


def test_the_interval_of_a_recipe_holds_its_true_mean():
    intervals = [recipe_interval(a) for a, _ in pairs(400, (3, 1), (0.3, 0))]
    assert sum(not low <= 0.5 <= high for low, high in intervals) <= MOST_FALSE_ALARMS
