import math

import pytest

from harness_ecoc.answer import Answer, Attempt
from harness_reports.api import bar_chart


def attempt(model="e", attack="cw", median_l2=1.0, success=1.0, auroc=0.95, **more):
    figures = {"images": 100, "success": success, "median_l2": median_l2, "auroc": auroc}
    return Attempt(model, attack, coded=model.startswith("e"), **figures | more)


@pytest.mark.parametrize(
    ("attempts", "words"),
    [
        (
            [attempt(), attempt(attack="bit", median_l2=0.5), attempt("p", median_l2=0.4)],
            "does not stop the attacks: on e (with a code) bit breaks 100.0% at a median L2 of "
            "0.500, and on p (without a code) cw breaks 100.0% at a median L2 of 0.400.",
        ),
        (
            [attempt(), attempt("e2", median_l2=2)],
            "on e2 (the hardest to break of 2 with a code) cw breaks 100.0% at a median L2 of 2.0",
        ),
        (
            [attempt(median_l2=math.inf, success=0.1), attempt("e", "bit", math.inf, 0.4)],
            "because they are too weak: on e (with a code) bit breaks 40.0%.",
        ),
        ([attempt("p")], "no model with an output code was measured: on p (without a code)"),
        ([attempt(doubted=True)], "cw (doubted) breaks"),
        ([attempt(), Attempt("e", "bit", True, "skipped")], "; bit skipped on e."),
        (
            [Attempt("e", "bit", True, "failed")],
            "no minimal attack gave a figure; bit failed on e.",
        ),
        ([attempt(success=0.19, median_l2=math.inf)], "too few to say"),
        ([attempt()], "gives away the attacks that broke 20 or more images of e"),
        ([attempt()], "but none of them aimed for high confidence."),
        ([attempt(confident=True)], "AUROC is 0.950 against cw."),
        ([attempt(auroc=0.7)], "gives away only in part"),
        (
            [attempt(), attempt(attack="sure", median_l2=3, auroc=0.1)],
            "does not give away every attack on e: the detector’s AUROC is 0.100 against sure.",
        ),
        ([attempt(), attempt("e", "lucky", math.inf, 0.02, auroc=0)], "0.950 against cw"),
    ],
)
def test_the_answer_follows_the_figures(attempts, words):
    answer = Answer(attempts)
    assert words in " ".join(answer.sentences("t"))
    sketch = bar_chart("", answer.bars()).draw
    assert len(sketch.shapes) == len(attempts)
    assert all(0 <= x <= sketch.width for shape in sketch.shapes for x, _ in shape.points)
