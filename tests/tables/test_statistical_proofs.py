import numpy as np
import pytest
from scipy.stats import binom

from harness.tables.proofs import FALSE_ALARM, Floor, checked, shared_floor


def check(robust, proved, alpha):
    return checked("c", Floor(np.array(proved), alpha), np.array(robust), np.arange(len(robust)))


def test_a_vote_that_is_often_wrong_contradicts_only_a_sure_proof():
    assert check([0.3] * 50, [True] * 50, 0.001).floor.proved.all()
    assert check([0.3], [True], 0).status == "contradicted"


def test_a_proof_that_alpha_explains_is_dropped_and_more_fail():
    robust = [0.0] * 20 + [1.0] * 80
    lucky = check(robust, [True] + [False] * 19 + [True] * 80, 0.001)
    assert lucky.status == "ok" and lucky.floor.proved.sum() == 80
    assert check(robust, [True] * 3 + [False] * 17 + [True] * 80, 0.001).status == "contradicted"


@pytest.mark.parametrize("alpha", [1e-9, 0.001, 0.05])
@pytest.mark.parametrize(("broken", "borderline"), [(100, 0), (1, 2000), (300, 300)])
def test_a_sound_certificate_seldom_fails_even_if_all_is_at_the_edge(alpha, broken, borderline):
    """Every broken image is proved with `alpha`, and every robust one's vote is a coin."""
    chance = 0
    for unlucky in range(min(borderline, 8) + 1):
        for false in range(min(broken, 50) + 1):
            robust = np.repeat([0, 0.5], [broken + unlucky, borderline - unlucky])
            proved = np.arange(len(robust)) >= broken - false
            if check(robust, proved, alpha).status != "ok":
                luck = binom.pmf(unlucky, borderline, binom.cdf(5, 32, 0.5))
                chance += luck * binom.sf(false - 1, broken, alpha)
                break
    assert 0 < chance <= FALSE_ALARM


def test_a_proof_under_every_threat_is_as_sure_as_the_weakest():
    floors = [Floor(np.array([True, True]), 0.01), Floor(np.array([True, False]), 0.02)]
    both = shared_floor(floors)
    assert both.proved.tolist() == [True, False] and both.alpha == 0.02
