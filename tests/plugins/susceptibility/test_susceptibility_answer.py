import numpy as np
import pytest
from scipy.stats import binomtest

from harness_susceptibility.answer import Answer, Landing
from harness_susceptibility.pooling import pooled


def landing(flips, **chose):
    masks = {name: np.isin(range(len(flips)), classes) for name, classes in chose.items()}
    return Landing("pgd", np.array(flips), masks, k=2)


def answer(flips, **chose):
    return Answer("m", list("abcdefgh"), landing(flips, **chose), np.zeros(len(flips)))


@pytest.mark.parametrize(
    ("flips", "words"),
    [
        ([0, 1, 0, 0], "flipped 1 image of m, into the class “b” (100.0%)."),
        ([1, 3, 0, 0], "most often into the classes “b” (75.0%) and “a” (25.0%)."),
        ([1, 1, 6, 1, 1, 0], "most often into the class “c” (60.0%)."),
        ([2, 2, 2, 2, 2, 0], "most often into 5 classes alike (20.0% each)."),
    ],
)
def test_no_class_is_named_above_its_equal(flips, words):
    assert answer(flips).sentences("t")[0].endswith(words)


@pytest.mark.parametrize(
    ("flips", "chose", "words", "stressed"),
    [
        ([29, 0, 0, 0], {"x": [0, 1]}, "That is too few", ""),
        ([30, 0, 0, 0], {}, "No measure gave a prediction", ""),
        ([11, 10, 10, 9], {"x": [0, 1], "y": [2, 3]}, "Believe no measure here", ""),
        (
            [50, 30, 20, 0],
            {"x": [2, 3], "y": [0, 2]},
            "Believe y here: its top 2 classes took 70.0% of the flips, against 50.0% by chance "
            "and 80.0% at best in hindsight.",
            "y",
        ),
        ([60, 20, 20, 0], {"x": [0, 1], "y": [0, 2], "z": [2, 3]}, "Believe x or y here", "xy"),
        (
            [60, 21, 19, 0],
            {"x": [0, 1], "y": [0, 2], "z": [2, 3]},
            "Here x did best, but too narrowly to rule out y: x’s top 2 classes took 81.0%",
            "x",
        ),
    ],
)
def test_which_measure_to_believe(flips, chose, words, stressed):
    found = answer(flips, **chose)
    assert found.sentences("t")[1].startswith(words)
    classes, measures = found.bars().values()
    assert sum(bar.length for bar in classes) == pytest.approx(1)
    assert [bar.name for bar in measures if bar.stressed] == list(stressed)


def test_the_tests_agree_with_scipys():
    seen = set()
    for a, b, c, d in np.random.default_rng(0).integers(8, 30, (60, 4)).tolist():
        found = landing([a, b, c, d], x=[0, 1], y=[0, 2])
        beats_chance = binomtest(a + max(b, c), a + b + c + d, alternative="greater").pvalue < 0.025
        close = b != c and binomtest(b, b + c).pvalue >= 0.05
        assert (bool(found.believed), bool(found.close)) == (beats_chance, close)
        seen.add((beats_chance, close))
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("seeds", "words"),
    [
        ([[50, 30, 10, 10], [50, 40, 10, 0]], "Believe x here: its top 2 classes took 85.0%"),
        ([[50, 30, 10, 10], [10, 10, 30, 50]], "chance is x for 1 and y for 1 of them."),
        ([[20, 0, 0, 0], [20, 0, 0, 0]], "No seed has enough flips"),
        ([[19, 11, 10, 10]] * 9, "none clearly beats chance for any seed"),
    ],
)
def test_a_recipe_believes_only_what_each_seed_does(seeds, words):
    found = pooled("r", [answer(flips, x=[0, 1], y=[2, 3]) for flips in seeds])
    first, second = found.sentences("t")
    assert f"flipped {np.sum(seeds)} images of r" in first and words in second
