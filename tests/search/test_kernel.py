"""The search kernel, on models whose answers are known."""

import math
from dataclasses import replace

import pytest
import torch

from harness import Task
from harness.search import ActiveSet, Classifier, Search, seeded
from toys import Through, boundary_distances, labelled, linear


def task_on(model, eps, count=100):
    images, labels = labelled(count, model=linear(2))
    return Task(Classifier.of(model, images), images, labels, eps=eps)


def climb(search, steps, size):
    for _ in search.steps(steps):
        search.step(search.gradient(), size)
    return search.result()


@pytest.mark.parametrize(("check_every", "sizes"), [(1, [3, 2, 1]), (2, [3, 3, 1, 1])])
def test_rows_leave_with_their_state_at_checks_only(check_every, sizes):
    active, seen = ActiveSet(torch.zeros(3, 1, 1, 1), None, check_every, due=torch.arange(3)), []
    for step in active.steps(10):
        seen.append(len(active))
        assert torch.equal(active.state.due, active.rows)
        active.finish(active.state.due == step)
    assert seen == sizes


def test_the_best_offer_is_kept_after_its_row_has_left_and_a_nan_is_none():
    active = ActiveSet(torch.zeros(2, 1, 1, 1), check_every=1)
    scores = torch.tensor([[5.0, 1.0], [2.0, math.nan], [9.0, 3.0], [9.0, 2.0]])
    for step in active.steps(4):
        active.offer(torch.full_like(active.points, step), scores[step, active.rows])
        active.finish((active.rows == 0) & (step == 1))
    assert active.best.flatten().tolist() == [0, 2]
    assert active.best_scores.tolist() == [5, 3]


def test_each_image_costs_the_steps_that_it_needs():
    task = task_on(linear(2), eps=0.02)
    needed = (boundary_distances(linear(2), task.images) / 0.002).ceil()
    search = Search(task)
    task.model.cost.backward = 0
    climb(search, 10, 0.002)
    assert torch.equal(search.broken, needed <= 10)
    assert task.model.cost.backward == (needed + 1).clamp(max=10).sum()


def test_a_success_that_only_the_surrogate_believes_in_stops_nothing():
    task = task_on(linear(2), eps=0.02)
    hopeful = Search(task, margin=lambda criterion, outputs: criterion.margin(outputs) + 100)
    found = climb(hopeful, 10, 0.002)
    assert torch.equal(task.confirmed(found), boundary_distances(linear(2), task.images) < 0.02)


def test_all_rows_of_an_image_leave_with_the_first_success():
    task = task_on(linear(2), eps=0.3, count=4)
    across = climb(Search(task), 1, 0.3)
    search = Search(task, torch.tensor([0, 0, 1]), start=torch.cat([across[:1], task.images[:2]]))
    for _ in search.steps(1):
        search.gradient()
    assert (search.rows.tolist(), search.successes.tolist()) == ([1], [0])


def test_the_result_has_each_images_best_row_or_else_the_image():
    task = task_on(linear(2), eps=1e-4, count=3)
    better = climb(Search(task), 1, 1e-4)
    start = torch.stack([better[2], task.images[2], task.images[0], better[0]])
    found = Search(task, [2, 2, 0, 0], start=start).result()
    assert torch.equal(found, torch.stack([better[0], task.images[1], better[2]]))
    assert not torch.equal(better[0], task.images[0])


def test_a_point_at_which_the_model_gives_nan_is_a_success():
    images = labelled(4, model=linear(2))[0]

    def fragile(given):
        moved = (given[:, None] - images).abs().flatten(2).amax(2).amin(1) > 1e-4
        return given * torch.where(moved, math.nan, 1.0).view(-1, 1, 1, 1)

    task = task_on(linear(2), eps=1e-3, count=4)
    task = replace(task, model=task.model.but(module=Through(linear(2), fragile)))
    assert task.model.predict(climb(Search(task), 3, 1e-3)).isnan().all()


def test_each_row_may_take_a_step_of_its_own():
    search = Search(task := task_on(linear(2), eps=0.1, count=2))
    search.step(search.gradient(), torch.tensor([0.01, 0.02]))
    assert task.norm.size(search.points - task.images).tolist() == pytest.approx([0.01, 0.02], 1e-4)


def test_a_random_models_gradient_is_a_mean_over_draws():
    """Noise multiplies the gradient, so one draw has the wrong sign at a third of the pixels."""
    noisy = Through(
        linear(2),
        lambda x: x + 2 * (x - x.detach()) * torch.randn_like(x) + torch.randn_like(x) / 1e3,
    )
    with seeded(0):
        found, truth = (Search(task_on(each, 0.02)).gradient() for each in (noisy, linear(2)))
    assert (found.sign() == truth.sign()).float().mean() > 0.88
