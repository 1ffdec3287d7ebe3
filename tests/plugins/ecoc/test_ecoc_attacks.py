import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import nnls
from torch import nn

import harness
import toys
from harness import Data, InputError, Split, Task, margin
from harness.search import Classifier, round_to_8_bits
from harness_attacks.cw import cw
from harness_attacks.line_search import onto_boundary
from harness_attacks.lots import lots, squared_distance, stepped, target_images
from harness_attacks.min_l2.attack import min_l2
from harness_attacks.penalty_method import next_weights, penalty
from harness_ecoc.api import Ecoc, Logits, Settings, flip_bits, hadamard
from harness_ecoc.bit_attack import ecoc_bit, worst_bit

SOLVER = {"rounds": 4, "steps": 200, "initial_weight": 0.1}


def task_for(model, targeted=False, count=12):
    images, labels = toys.labelled(count, model=model)
    classifier = Classifier.of(model, images)
    targets = (labels + 1) % classifier.classes if targeted else None
    generator = torch.Generator().manual_seed(0)
    return Task(
        classifier, images, labels, targets, harness.search.NORMS["l2"], generator=generator
    )


def sizes(found, images):
    return (found - images).flatten(1).norm(dim=1)


def fooled(task, found):
    return (task.model.predict(found).argmax(1) == task.goals) == task.targeted


def shortest_move(rows, needs):
    """min ‖δ‖ with rows·δ ≥ needs, by Lawson and Hanson's least-distance programming."""
    system = np.vstack([rows.detach().double().T, needs.detach().double()])
    unit = np.eye(len(system))[-1]
    residual = system @ nnls(system, unit)[0] - unit
    return np.linalg.norm(residual[:-1] / residual[-1])


def exact_distances(model, task, confidence=0.0):
    if not task.targeted:
        return toys.boundary_distances(model, task.images, "l2")
    weights, found = model[1].weight, []
    for outputs, target in zip(model(task.images), task.targets, strict=True):
        others = torch.arange(len(outputs)) != target
        needs = confidence + outputs[others] - outputs[target]
        found.append(shortest_move(weights[target] - weights[others], needs))
    return torch.tensor(found).float()


def exact_bit_distances(model, images, words, confidence):
    pairs = zip(model(images), words, strict=True)
    moves = [shortest_move(w[:, None] * model[1].weight, confidence / 2 - w * z) for z, w in pairs]
    return torch.tensor(moves).float()


def assert_near(found, exact, slack):
    assert (found >= exact * (1 - 1e-3)).all()
    assert (found <= exact * (1 + slack) + 1e-3).all(), found / exact


def test_the_cw_loss_by_hand():
    outputs, targets = torch.tensor([[1.0, 4, 2], [1, 4, 2]]), torch.tensor([2, 1])
    # max(max z_i − z_t, −c) is 2 and −1.5; the constant c is added to both.
    assert penalty(margin(outputs, targets, targeted=True), 1.5).tolist() == [3.5, 0]


def test_the_bit_loss_by_hand_and_only_the_worst_bit_has_a_gradient():
    logits = torch.tensor([[3.0, 0.5, -0.25], [2, -1, 4]], requires_grad=True)
    loss = penalty(worst_bit(logits, torch.tensor([1.0, -1, 1])), 1.5)
    assert loss.tolist() == [2.5, 0]
    assert torch.autograd.grad(loss.sum(), logits)[0].tolist() == [[0, 2, 0], [0, 0, 0]]


def test_the_lots_loss_and_step_by_hand():
    assert squared_distance(torch.tensor([[1.0, 2]]), torch.tensor([[4.0, -2]])) == 25
    images, gradient = (
        torch.tensor(each).view(1, 1, 1, 3) for each in ([0.5, 0.5, 0], [-4.0, 1, 2])
    )
    assert stepped(images, gradient, 0.1).flatten().tolist() == pytest.approx([0.6, 0.475, 0])


def test_the_weight_grows_tenfold_and_is_then_bisected():
    state, seen = torch.tensor([[1.0], [0], [math.inf]]), []
    for won in (False, False, True, False, True):
        state = next_weights(state[0], torch.tensor([won]), *state[1:])
        seen.append(float(state[0]))
    assert seen == [10, 100, 55, 77.5, 66.25]


@pytest.mark.parametrize("targeted", [False, True])
def test_min_l2_finds_the_closed_form(targeted):
    model = toys.linear()
    task = task_for(model, targeted)
    found = min_l2(task)
    assert fooled(task, found).all()
    assert_near(sizes(found, task.images), exact_distances(model, task), 0.02)


@pytest.mark.parametrize("confidence", [0, 1])
def test_cw_finds_the_closed_form(confidence):
    model = toys.linear()
    task = task_for(model, targeted=True)
    found = cw(task, confidence=confidence, **SOLVER)
    assert (margin(model(found), task.targets, targeted=True) > confidence).all()
    assert_near(sizes(found, task.images), exact_distances(model, task, confidence), 0.05)


@pytest.mark.parametrize("identity", [False, True])
def test_the_bit_attack_finds_the_closed_form(identity):
    bits, code = toys.linear(4 if identity else 8), hadamard(4, 8)
    task = task_for(bits if identity else Ecoc(bits, code), targeted=True)
    words = (2 * torch.eye(4) - 1 if identity else torch.tensor(code))[task.targets]
    found = ecoc_bit(task, confidence=1, **SOLVER | {"steps": 400, "step_decay": 0.99})
    assert (2 * words * bits(found) >= 1).all()
    assert_near(sizes(found, task.images), exact_bit_distances(bits, task.images, words, 1), 0.1)


def test_without_a_target_the_bit_attack_takes_the_nearest_codeword():
    bits, code = toys.linear(8), torch.tensor(hadamard(4, 8))
    task = task_for(Ecoc(bits, code))
    exact = [exact_bit_distances(bits, task.images, word.expand(12, -1), 1) for word in code]
    nearest = torch.stack(exact, 1).scatter(1, task.labels[:, None], math.inf).amin(1)
    found = ecoc_bit(task, confidence=1, **SOLVER | {"steps": 400, "step_decay": 0.99})
    assert_near(sizes(found, task.images), nearest, 0.1)
    logits = Logits.of(task.model, task.images)
    assert logits.nearest_wrong(
        code[:1] + 0.5 * code[2] - code[1], torch.tensor([0]), 9
    ).tolist() == [[2, 3, 1]]


@pytest.mark.parametrize("bits", [[1, 0, 0, 1], [0]])
def test_a_multi_label_network_gets_its_target_bits(bits):
    network, images = toys.linear(len(bits)).train(), toys.labelled(8)[0]
    found, succeeded = flip_bits(network, images, bits, Settings(**SOLVER))
    assert succeeded.all() and network.training
    assert ((network(found) > 0) == torch.tensor(bits)).all()
    with pytest.raises(InputError, match=f"has {len(bits)} outputs"):
        flip_bits(network, images, [1, 0, 1])


def test_a_failure_returns_the_clean_image():
    task = task_for(toys.linear(), targeted=True)
    assert cw(task, confidence=1e4, rounds=2, steps=10).equal(task.images)


def test_the_ray_search_stretches_shortens_and_gives_up():
    clean, needed = torch.zeros(3, 1, 1, 1), torch.tensor([0.1, 0.33, 0.9])
    found, won = onto_boundary(
        clean, clean + 0.3, torch.arange(3), lambda images, rows: images.flatten() >= needed[rows]
    )
    assert won.tolist() == [True, True, False]
    assert found.flatten().tolist() == pytest.approx([0.1, 0.33, 0], rel=3e-3)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda model: toys.Through(model, after=lambda z: 1000 * z - 100),
        lambda model: toys.Through(model, after=lambda z: z.softmax(1)),
        lambda model: toys.Through(model, after=lambda z: z.log_softmax(1)),
        lambda model: nn.Sequential(toys.Through(model, after=lambda z: 1e3 * z), nn.Softmax(1)),
    ],
)
def test_min_l2_sees_through_the_form_of_the_output(disguise):
    task = task_for(disguise(toys.linear()), targeted=True)
    assert_near(sizes(min_l2(task), task.images), exact_distances(toys.linear(), task), 0.02)


def test_min_l2_crosses_saturated_bits():
    model = Ecoc(toys.Through(toys.linear(8), after=lambda z: 200 * z), hadamard(4, 8))
    task = task_for(model, targeted=True)
    found, words = min_l2(task), model.codebook[task.targets]
    assert fooled(task, found).all()
    every_bit = exact_bit_distances(toys.linear(8), task.images, words, 0.02)
    assert (sizes(found, task.images) <= 1.1 * every_bit).all()


def test_min_l2_comes_from_the_other_side_where_there_is_no_gradient(monkeypatch):
    monkeypatch.setattr("harness_attacks.min_l2.scores.rebuild", lambda *_: None)
    task = task_for(toys.Through(before=round_to_8_bits))
    assert fooled(task, min_l2(task, steps=10)).all()
    assert task.notes["restarted"] == len(task.images)


def test_eight_bit_images_stay_adversarial_when_saved():
    model = toys.linear()
    task = task_for(model, targeted=True, count=40)
    assert not fooled(task, round_to_8_bits(min_l2(task))).all()
    found = min_l2(task, eight_bit=True)
    assert found.equal(round_to_8_bits(found)) and fooled(task, found).all()
    half_a_level = math.sqrt(found[0].numel()) / 510
    assert (sizes(found, task.images) <= 1.02 * exact_distances(model, task) + half_a_level).all()


def split(images, labels):
    return Split(images.numpy(), labels.numpy())


@pytest.mark.parametrize("layer", [None, "0"])
def test_lots_stops_at_the_first_step_into_the_target_class(layer):
    model, (images, labels) = toys.linear(), toys.labelled(200)
    data = Data(split(images[:12], labels[:12]), lambda: split(images, labels))
    task = replace(task_for(model, targeted=True), data=data)
    found = lots(task, layer=layer)
    assert fooled(task, found).all()
    one_step = 2 * model[1].weight.abs().sum(1).max() / 255
    assert (margin(model(found), task.targets, targeted=True) < one_step).all()


@pytest.mark.parametrize("has_train", [False, True])
def test_lots_never_aims_at_an_attacked_image(has_train):
    images, labels = toys.labelled(100)
    data = Data(split(images, labels), attacked=tuple(range(50)))
    if has_train:
        data = Data(split(images[:50], labels[:50]), lambda: split(images, labels))
    chosen = target_images(data, 1, 100)
    assert sorted(chosen.tolist()) == sorted(images[50:][labels[50:] == 1].tolist())


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"layer": "conv"}, "unknown layer 'conv'.*0, 1"), ({}, "images of the target class 0")],
)
def test_lots_names_what_is_missing(options, cause):
    suite = toys.suite(threat={"norm": "l2", "target": "next"})
    with pytest.raises(InputError, match=cause):
        harness.check(suite | {"attacks": {"lots": {"use": "lots", **options}}})


def test_short_rounds_do_not_stop_in_the_middle_of_a_swing():
    module = toys.linear(2, shape=(3, 18, 18))
    for each in module.parameters():
        each.data *= 0.03
    images, labels = toys.labelled(40, model=module, shape=(3, 18, 18))
    nearest = toys.boundary_distances(module, images, "l2")
    task = Task(Classifier.of(module, images), images, labels)
    found = cw(task, rounds=1, steps=100, step_size=0.01, initial_weight=1, step_decay=1)
    assert ((found - images).flatten(1).norm(dim=1) / nearest).median() < 1.1
