"""ART's patch attacks: their images fit the square, and their training does the work."""

import pytest
from patch_cases import COLOUR, GREY, favouring_the_first, task_on

from harness.components.configured import configure
from harness.components.options import Context
from harness.components.registry import Registry
from harness.search import seeded


@pytest.mark.parametrize(
    ("name", "shape", "targeted", "options"),
    [
        ("art.patch", COLOUR, False, {}),
        ("art.patch-pytorch", GREY, True, {}),
        ("art.patch-pytorch", COLOUR, True, {"rotation_max": 45, "optimizer": "pgd"}),
    ],
)
def test_a_trained_patch_fits_and_beats_a_grey_one(name, shape, targeted, options):
    task = task_on(favouring_the_first(shape, 12), shape, 5, targeted, count=2)

    def margins(**training):
        entry = {"use": name, "placements": 8, **options, **training}
        with seeded(0):
            found = configure("attacks", entry, Context(Registry(), None))(task)
        assert task.threat.allows(found, task.images, 5).all()
        return task.criterion.margin(task.model.predict(found))

    trained, grey = margins(max_iter=12, learning_rate=0.2), margins(max_iter=1, learning_rate=1e-6)
    assert trained.mean() > grey.mean() + 0.5
