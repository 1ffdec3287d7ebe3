"""On any shape of image and any number of classes, an attack runs or is skipped beforehand."""

import sys
from types import SimpleNamespace

import pytest
import torch
from library_cases import OPTIONS, ROWS, THREATS, attacked, broken, skip_reason
from torch import nn

from harness import Data, Split, Task
from harness.search import NORMS, Classifier, seeded
from harness_libraries import autoattack as ensemble
from harness_libraries.art.bridge import evasion
from harness_libraries.torchattacks import table

torchattacks = pytest.importorskip("torchattacks")
pyautoattack = pytest.importorskip("pyautoattack")

SHAPES = [(1, 1, 1), (3, 3, 3), (1, 1, 9), (3, 9, 1), (4, 5, 5), (3, 6, 17), (1, 12, 12)]
FEW_STEPS = {
    **{key: {"max_iter": 3} for key in ("art.bim", "art.pgd", "art.mim", "art.newtonfool")},
    **{key: {"max_iter": 1} for key in ("art.pixel", "art.threshold", "art.simba", "art.cw-linf")},
    "art.zoo": {"max_iter": 2, "nb_parallel": None},
    "torchattacks.square": {"n_queries": 20},
}
ENSEMBLES = ["art.autoattack", "torchattacks.autoattack", "autoattack"]


def linear_task(shape, norm, eps, goal="untargeted", classes=4, count=1):
    with seeded(0):
        images = torch.rand(24, *shape)
        layer = nn.Linear(images[0].numel(), classes).requires_grad_(False)
    layer.bias.copy_(-layer.weight @ images.flatten(1).mean(0))
    network = nn.Sequential(nn.Flatten(), layer)
    labels = network(images).argmax(1)
    targets = (labels[:count] + 1) % classes if goal == "targeted" else None
    model, data = Classifier.of(network, images), Data(Split(images.numpy(), labels.numpy()))
    return Task(model, images[:count], labels[:count], targets, THREATS[norm], eps, data=data)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", sorted(set(ROWS) - {"art.brendel-bethge", *ENSEMBLES}))
def test_every_shape_gives_admissible_images_or_a_reason(name):
    row, options, ran = ROWS[name], OPTIONS.get(name, {}) | FEW_STEPS.get(name, {}), 0
    for shape in SHAPES:
        for norm in row.norms if "square" in name else row.norms[:1]:
            task = linear_task(
                shape, norm, {"l0": 2, "patch": min(3, *shape[1:])}.get(norm, 0.01), row.goals[0]
            )
            if reason := skip_reason(name, task, **options):
                assert reason.startswith(f"{name} needs ")
            else:
                attacked(name, task, **options)
                ran += 1
    assert ran


@pytest.fixture
def short_searches(monkeypatch):
    """The ensembles have no option for their members' thousands of steps."""

    def shorten(owner, method, **counts):
        original = getattr(owner, method)

        def shortened(self, *args, **kwargs):
            vars(self).update(counts)
            return original(self, *args, **kwargs)

        monkeypatch.setattr(owner, method, shortened)

    art = evasion()
    for each in art.SquareAttack, art.AutoProjectedGradientDescent, art.DeepFool:
        shorten(each, "generate", max_iter=4, nb_restarts=1, nb_random_init=1)
    shorten(torchattacks.Square, "perturb", n_queries=4)
    shorten(pyautoattack.square.SquareAttack, "perturb", n_queries=4)
    shorten(pyautoattack.autopgd_base.APGDAttack, "attack_single_run", n_iter=4)
    shorten(pyautoattack.fab_base.FABAttack, "perturb", n_iter=2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("name", ENSEMBLES)
def test_an_ensemble_gets_to_its_end_on_every_shape(name, norm, short_searches):
    for shape in SHAPES[1:]:
        task = linear_task(shape, norm, 1e-4)
        assert broken(task, attacked(name, task)) == 0
        left_out = any("Square was left out" in each for each in task.notes.get("warnings", ()))
        if shape == (1, 1, 9) and norm == "l2":
            assert left_out
        if shape == (4, 5, 5):
            assert not left_out


@pytest.mark.parametrize("library", ["torchattacks", "pyautoattack"])
def test_l2_square_is_refused_exactly_where_the_library_fails(library):
    class Unmoved(nn.Linear):
        def forward(self, images):
            return torch.tensor([[1.0, 0.0]])

    square = table.SQUARE if library == "torchattacks" else ensemble.SQUARE
    method = torchattacks.Square if library == "torchattacks" else pyautoattack.square.SquareAttack
    for height in range(1, 20):
        for width in 2, 5, 12, 13, 16:
            images = torch.rand(1, 1, height, width)
            share = square.first_share(SimpleNamespace(images=images, norm=NORMS["l2"]))
            attack = method(Unmoved(1, 1), norm="L2", eps=1, n_queries=2, p_init=share)
            if square.lacks(images.shape, "l2"):
                with pytest.raises((RuntimeError, ZeroDivisionError)):
                    attack.perturb(images, torch.tensor([0]))
            else:
                attack.perturb(images, torch.tensor([0]))


@pytest.mark.parametrize(("name", "norm"), [("art.square", "linf"), ("torchattacks.square", "l2")])
def test_square_breaks_long_images(name, norm):
    task = linear_task((1, 16, 32), norm, 0.2 if norm == "linf" else 3, count=4)
    assert broken(task, attacked(name, task)) == 4
    assert "for a p_init of 0.8, found 16×32" in skip_reason(name, task, p_init=0.8)


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("art.simba", {"freq_dim": 6}, "freq_dim of at most 5"),
        ("art.zoo", {"nb_parallel": 26}, "nb_parallel of at most 25"),
        ("torchattacks.difgsm", {"resize_rate": 1}, "another side"),
    ],
)
def test_an_option_that_does_not_fit_the_images_is_named(name, options, reason):
    assert reason in skip_reason(name, linear_task((1, 5, 5), ROWS[name].norms[0], 1), **options)


def backward_passes(name, norm, classes, **options):
    task = linear_task((1, 8, 8), norm, 1e-5, classes=classes)
    task.model.cost.backward = 0
    attacked(name, task, **options)
    return task.model.cost.backward


@pytest.mark.parametrize(
    ("name", "norm", "options"),
    [
        ("torchattacks.apgdt", "linf", {}),
        ("torchattacks.fab", "linf", {}),
        ("torchattacks.fab", "linf", {"multi_targeted": True}),
        ("torchattacks.autoattack", "linf", {}),
        ("torchattacks.autoattack", "linf", {"version": "plus"}),
        ("torchattacks.deepfool", "l2", {"steps": 1}),
        ("art.deepfool", "l2", {"max_iter": 1}),
    ],
)
def test_a_thousand_classes_cost_no_more_than_ten(name, norm, options, short_searches):
    many, ten = (backward_passes(name, norm, classes, **options) for classes in (1000, 10))
    assert 0 < many <= ten


@pytest.mark.parametrize("name", ["art.autoattack", "art.universal", "torchattacks.sparsefool"])
def test_an_inner_deepfool_does_not_visit_every_class(name, short_searches):
    options = {"max_iter": 1} if name == "art.universal" else {}
    assert 0 < backward_passes(name, ROWS[name].norms[0], 1000, **options) < 1000


def test_the_number_of_targets_is_an_option():
    counts = {
        n: backward_passes("torchattacks.apgdt", "linf", 30, n_target_classes=n) for n in (2, 99)
    }
    assert counts == {2: 2 * 11, 99: 29 * 11}


@pytest.mark.parametrize("name", ["art.deepfool", "torchattacks.deepfool"])
def test_deepfool_finds_the_nearest_plane_among_the_likeliest(name):
    task = linear_task((1, 8, 8), "l2", 1, classes=40, count=6)
    logits, classes = task.model.predict(task.images).topk(10)
    weights = task.model.module[1].weight[classes]
    distances = (logits[:, :1] - logits[:, 1:]) / (weights[:, :1] - weights[:, 1:]).norm(dim=2)
    found = attacked(name, task)
    assert broken(task, found) == 6
    lengths = task.norm.size(found - task.images)
    torch.testing.assert_close(lengths, distances.amin(1), rtol=0.06, atol=0)


def test_autoattack_leaves_a_debugger_attached():
    def tracer(*_):
        return None

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        attacked("autoattack", linear_task((1, 5, 5), "linf", 0.5))
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
