"""Each case runs in a fork, since torch's first state cannot be set again."""

import itertools
import operator
import random

import pytest
import torch

import warm
from harness.models.devices import repeatable_float32

HAS_TREE = hasattr(torch.backends, "fp32_precision")
KERNELS = "cuda.matmul", "cudnn.conv", "cudnn.rnn", "mkldnn.matmul", "mkldnn.conv", "mkldnn.rnn"
TREE = ["fp32_precision", *(f"{each}.fp32_precision" for each in ("cudnn", *KERNELS))] * HAS_TREE
SWITCHES = ["cuda.matmul.allow_tf32", "cudnn.allow_tf32"]
FLAGS = [*SWITCHES, "cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic"]
CHANGES = [
    *itertools.product(FLAGS, (True, False)),
    *itertools.product(["matmul"], ("highest", "high", "medium")),
    *itertools.product(TREE, ("ieee", "tf32")),
    *itertools.product([each for each in TREE if not each.startswith("cu")], ["bf16"]),
]


def change(name, value):
    if name == "matmul":
        torch.set_float32_matmul_precision(value)
    else:
        owner, _, flag = f"backends.{name}".rpartition(".")
        setattr(operator.attrgetter(owner)(torch), flag, value)


def read(name):
    try:
        if name == "matmul":
            return torch.get_float32_matmul_precision()
        return operator.attrgetter(name)(torch.backends)
    except RuntimeError:
        return "unreadable"


def state():
    return {name: read(name) for name in ("matmul", *FLAGS, *TREE)}


def around_a_run(changes):
    for each in changes:
        change(*each)
    before = state()
    with repeatable_float32(torch.device("cpu")):
        during = state()
    return before, during, state()


def after_undoing_a_parent(name):
    change(name, "none")
    first = state()
    around_a_run([(name, "ieee")])
    change(name, "none")
    return first, state()


def in_forks(function, cases):
    with warm.FORKS.Pool(1, maxtasksperchild=1) as pool:
        return pool.map(function, cases, chunksize=1)


def test_any_mix_of_settings_is_off_in_a_run_and_back_after_it():
    draw = random.Random(0)
    cases = [[], *([each] for each in CHANGES), *(draw.sample(CHANGES, 4) for _ in range(30))]
    for case, (before, during, after) in zip(cases, in_forks(around_a_run, cases), strict=True):
        assert after == before, case
        assert {during[name] for name in TREE} <= {"ieee"}, case
        assert (during["matmul"], during["cuda.matmul.allow_tf32"]) == ("highest", False), case
        assert during["cudnn.deterministic"] and not during["cudnn.benchmark"], case
        if not any(name in TREE for name, _ in case):
            assert during["cudnn.allow_tf32"] is False, case


@pytest.mark.skipif(not HAS_TREE, reason="this torch has no fp32_precision")
def test_what_followed_its_parent_still_does():
    for first, last in in_forks(after_undoing_a_parent, TREE[:2]):
        assert last == first
