"""No stage ever claims more than is true, and these checks notice one that does by a little."""

import warnings
from functools import cache

import pytest
import torch
from small_networks import (
    after_crown,
    branching_exceeds,
    convolutional,
    dense,
    grid_around,
    least_margin,
    seeded,
    task_for,
)
from torch import nn

import common
from harness import Task
from harness.search import NORMS
from harness_bounds import activations, hidden, intervals, slopes
from harness_bounds.certificate import bounds
from harness_bounds.lowering import model as lowering
from toys import Through, boundary_distances, labelled, linear

NETWORKS = {
    "relu": lambda inputs: dense(inputs, 12, 12, 12, 3),
    "tanh": lambda inputs: dense(inputs, 8, 8, 3, activation=nn.Tanh),
    "sigmoid": lambda inputs: dense(inputs, 8, 8, 3, activation=nn.Sigmoid),
    "convolutional": convolutional,
}
BREAKABLE = [273, 1729, 2113, 2318, 2745, 2769, 3343, 3468, 4311, 4547]
BREAKABLE += [4868, 7071, 7799, 8049, 8258, 8374, 8578, 8702, 9697, 9711]


def refuted_by_search(kind, norm, inputs, seed=0):
    """The stages whose claims a point of a fine grid refutes."""
    module = seeded(lambda: NETWORKS[kind](inputs), seed)
    task, refuted = task_for(module, (1, 1, inputs), 0.2, norm), set()
    verification = after_crown(task)
    verification.by_slopes(10)
    assert len(verification) == len(task.images) and verification.margins.isfinite().any(1).all()
    for image, label in enumerate(task.labels):
        grid, known = grid_around(task, image, 8000), verification.bounds
        outputs, values = module(grid), verification.network.values(grid)
        margins = (outputs[:, label, None] - outputs).amin(0).index_fill(0, label, torch.inf)
        if (values < known.lower[:, image, None]).any() or (
            values > known.upper[:, image, None]
        ).any():
            refuted.add("hidden")
        if (verification.margins[image] > margins).any():
            refuted.add("margins")
        if image < 2 and branching_exceeds(verification, image, float(margins.min()), 60):
            refuted.add("branching")
    return refuted


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize(("norm", "inputs"), [("linf", 2), ("linf", 3), ("l2", 2), ("l2", 3)])
def test_against_exhaustive_search(kind, norm, inputs):
    assert not refuted_by_search(kind, norm, inputs, seed=inputs)


@cache
def solved(seed):
    module = seeded(lambda: dense(8, 10, 10, 2), seed)
    task = task_for(module, (2, 2, 2), 0.2, count=2)
    pairs = zip(task.images, task.labels.tolist(), strict=True)
    return task, [least_margin(module, x, task.eps, y, 1 - y) for x, y in pairs]


def rival_margins(task):
    """CROWN's, for two classes."""
    return after_crown(task).margins.gather(1, 1 - task.labels[:, None])[:, 0]


def proved_above_the_solver(offset, seeds=range(3)):
    found = []
    for task, exact in map(solved, seeds):
        verification = after_crown(task)
        found += [branching_exceeds(verification, i, e + offset, 300) for i, e in enumerate(exact)]
    return found


def test_branch_and_bound_comes_up_to_a_milp_solver_and_no_further():
    assert not any(proved_above_the_solver(1e-5))
    assert all(proved_above_the_solver(-0.005))
    # The splits do the work.
    task, exact = solved(0)
    assert (rival_margins(task) < torch.tensor(exact) - 0.1).any()


def scaled(patch, kind, name, factor):
    start = kind.__init__

    def wrong(self, *limits):
        start(self, *limits)
        setattr(self, name, getattr(self, name) * factor)

    patch.setattr(kind, "__init__", wrong)


@pytest.mark.parametrize(
    ("spoil", "kind", "norm"),
    [
        (lambda patch: scaled(patch, activations.Relu, "intercept", 0.99), "relu", "linf"),
        (lambda patch: patch.setattr(activations, "TANH_ROUNDING", -1e-3), "tanh", "linf"),
        (lambda patch: patch.setattr(intervals, "PIXEL_ROUNDING", -1e-4), "relu", "linf"),
        (lambda patch: patch.setattr(intervals, "RADIUS_ROUNDING", -1e-3), "relu", "l2"),
    ],
)
def test_exhaustive_search_catches_a_bound_that_is_wrong_by_a_little(
    monkeypatch, spoil, kind, norm
):
    spoil(monkeypatch)
    assert refuted_by_search(kind, norm, 2, seed=2)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda patch: scaled(patch, activations.Relu, "chord", 0.99),
        lambda patch: patch.setattr(slopes, "SPLIT_ROUNDING", -1e-2),
    ],
)
def test_the_solver_catches_a_bound_that_is_wrong_by_a_little(monkeypatch, spoil):
    spoil(monkeypatch)
    assert any(proved_above_the_solver(1e-5))


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_a_linear_model_is_proved_up_to_its_boundary(norm):
    model, (images, labels) = linear(), labelled(40)
    distances = boundary_distances(model, images, norm)
    task, edge = task_for(model, (1, 6, 6), 0, norm), float(distances.median())
    for eps in (0.995 * edge, 1.00001 * edge):
        proof = bounds(Task(task.model, images, labels, None, NORMS[norm], eps), effort=0)
        assert proof.proved.equal(distances > eps)


def test_under_l2_the_ends_of_the_pixel_range_count():
    """Half of the change that the ball allows would make pixels negative."""
    layer = nn.Linear(16, 1)
    layer.weight.data, layer.bias.data = torch.tensor([[1.0, -1] * 8]), torch.tensor([3.0])
    model, black = (
        task_for(nn.Sequential(nn.Flatten(), layer), (1, 4, 4), 0).model,
        torch.zeros(1, 1, 4, 4),
    )
    proved = [
        bounds(Task(model, black, torch.tensor([1]), None, NORMS["l2"], eps)).proved.item()
        for eps in (1.05, 1.07)
    ]
    assert proved == [True, False]  # The boundary is at 3 / √8.


def test_what_the_model_rounds_to_a_tie_is_not_proved(monkeypatch):
    """The second class always leads by 0.1 or more, but float32 loses that, and the first wins."""
    layer = nn.Linear(1, 2)
    layer.weight.data, layer.bias.data = torch.tensor([[0.0], [5]]), torch.tensor([0, 0.1])
    module = Through(nn.Sequential(nn.Flatten(), layer), after=lambda logits: logits + 1e7 - 1e7)
    model, grey = task_for(module, (1, 1, 1), 0).model, torch.full((1, 1, 1, 1), 0.5)
    task = Task(model, grey, torch.tensor([1]), None, NORMS["linf"], 0.5)
    assert model.predict(torch.cat([grey, 0 * grey])).argmax(1).tolist() == [1, 0]
    assert not bounds(task).proved
    monkeypatch.setattr(lowering, "UNIT_ROUNDOFF", 0)
    monkeypatch.setattr(lowering, "AGREEMENT", 1)
    assert bounds(task).proved


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
def test_the_scale_of_the_weights_changes_nothing(scale):
    def proved(factor):
        module = seeded(lambda: dense(8, 16, 16, 3))
        for depth, layer in enumerate(module[1::2], 1):
            layer.weight *= factor
            layer.bias *= factor**depth
        return bounds(task_for(module, (2, 2, 2), 0.1, count=24), effort=0.1).proved

    assert proved(scale).equal(plain := proved(1.5)) and 0 < plain.sum() < 24


def test_nothing_is_proved_where_the_model_may_overflow():
    module = seeded(lambda: dense(2, 4, 4, 4, 4, 4, 2))
    for layer in module[1::2]:
        layer.weight.abs_().mul_(1e8)
    module[-1].weight[0] = module[-1].weight[1] / 2
    module[1].bias.fill_(-1)
    for layer in module[3::2]:
        layer.bias.zero_()
    module[-1].bias[1] = 1
    model, black = task_for(module, (1, 1, 2), 0).model, torch.zeros(1, 1, 1, 2)
    assert not model.predict(black + 0.5).isfinite().any()
    assert not bounds(Task(model, black, torch.tensor([1]), None, NORMS["linf"], 0.5)).proved


def test_small_tiles_give_the_bounds_of_a_single_one(monkeypatch):
    def network():
        layers = nn.Conv2d(1, 3, 3), nn.ReLU(), nn.Conv2d(3, 3, 3, 2, 1), nn.ReLU()
        return nn.Sequential(*layers, dense(48, 3))

    task = task_for(seeded(network), (1, 10, 10), 0.05, count=12)
    whole = after_crown(task).bounds
    monkeypatch.setattr(hidden, "TILE_OBJECTIVES", 1)
    tiled = after_crown(task).bounds
    unstable = (whole.lower < 0) & (whole.upper > 0)
    unstable[-3:] = False  # The outputs have intervals only.
    assert unstable[-51:].sum() > 50
    assert torch.allclose(tiled.lower[unstable], whole.lower[unstable], atol=1e-3)


def test_crown_gives_the_bounds_of_auto_lirpa():
    how = "see docs/benchmarks.md for how to install auto_LiRPA"
    with warnings.catch_warnings(action="ignore"):
        pytest.importorskip("auto_LiRPA", reason=how)
        from bounds import peer_margins

        module = seeded(lambda: nn.Sequential(nn.Conv2d(1, 3, 3), nn.ReLU(), dense(48, 12, 2)))
        task = task_for(module, (1, 6, 6), 0.05)
        theirs = peer_margins(module, task, "CROWN")
    assert torch.allclose(rival_margins(task), theirs, atol=5e-3)


def test_no_image_that_a_mip_solver_breaks_is_proved(real_data):
    models = {"m": common.model_entry("mnist-cnn-a")}
    threats = {"t": {"norm": "linf", "eps": 0.3}}
    suite = {"data": common.data_entry("mnist"), "models": models, "threats": threats}
    models, images, labels = common.load(suite)
    task = Task(models["m"], images[BREAKABLE], labels[BREAKABLE], None, NORMS["linf"], 0.3)
    assert task.model.predict(task.images).argmax(1).equal(task.labels)
    with torch.no_grad():
        verification = after_crown(task)
        verification.by_slopes(10)
        assert len(verification) == len(BREAKABLE)
        assert not any(branching_exceeds(verification, each, 0, 200) for each in range(20))
