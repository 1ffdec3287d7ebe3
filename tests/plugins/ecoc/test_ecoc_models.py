import math

import numpy as np
import pytest
import torch
from torch import nn

import harness
from harness_ecoc.api import Ecoc, probabilities
from harness_ecoc.backbones import Backbone
from harness_ecoc.builders import hinge

CODE = [[1, 1, 1], [1, -1, -1], [-1, 1, -1]]


def digits(**models):
    return {
        "data": {"use": "digits", "samples": 100},
        "models": models,
        "threats": {"l2": {"norm": "l2", "eps": 0.1}},
        "attacks": {"fgsm": {"use": "fgsm"}},
    }


def test_the_decoder_by_hand():
    correlations = Ecoc(nn.Identity(), CODE)(torch.tensor([[0.8, 0.5, -0.1]]).atanh())
    assert correlations[0].tolist() == pytest.approx([1.2, 0.4, -0.2], abs=1e-6)
    assert probabilities(correlations)[0].tolist() == pytest.approx([0.75, 0.25, 0], abs=1e-6)
    assert probabilities(torch.tensor([[-1.0, -2.0]])).tolist() == [[0.5, 0.5]]


def test_logistic_bits_by_hand():
    logits = torch.tensor([[math.log(3), 0, -math.log(3)]])
    identity = Ecoc(nn.Identity(), np.eye(3), "logistic")(logits)
    assert identity[0].tolist() == pytest.approx([0.75, 0.5, 0.25])
    # The bits are exactly class 0's codeword, which class 1's contains.
    nested = Ecoc(nn.Identity(), [[1, 0, 0], [1, 1, 1]], "logistic")
    assert nested(torch.tensor([[30.0, -30, -30]]))[0].tolist() == pytest.approx([1, 0], abs=1e-6)


def test_the_hinge_by_hand():
    logits = torch.tensor([[2.0, 0.5, -1.0]])
    assert hinge(logits, torch.tensor([1]), torch.tensor(CODE)) == pytest.approx((0 + 1.5 + 0) / 3)


@pytest.mark.parametrize(("name", "width"), [("cnn", 0.25), ("vgg16", 1 / 32)])
@pytest.mark.parametrize("per_branch", [1, 2])
def test_fused_branches_equal_a_loop(name, width, per_branch):
    torch.manual_seed(0)
    backbone, images = Backbone(name, (3, 20, 12), width), torch.rand(5, 3, 20, 12)
    fused, outputs = backbone.build(3 * per_branch, per_branch), []
    for branch in range(3):
        single = backbone.build(per_branch, per_branch).branches
        weights = fused.branches.state_dict().items()
        single.load_state_dict({k: v.chunk(3)[branch] if v.ndim else v for k, v in weights})
        outputs.append(single(fused.trunk(images)))
    assert torch.allclose(fused(images), torch.cat(outputs, 1), atol=1e-4)


def test_every_branch_starts_as_the_class_network():
    backbone, images = Backbone("vgg16", (1, 8, 8), 1 / 16), torch.rand(4, 1, 8, 8)
    single, ensemble = backbone.build(10, 10), backbone.build(5, 2)
    ensemble.start_from(single)
    own, copied = (each.branches[:-1](each.trunk(images)) for each in (single, ensemble))
    assert own.std(0).max() > 0.01
    assert torch.allclose(copied, own.repeat(1, 3), atol=1e-3)
    assert ensemble(images).shape == (4, 5)


def test_vgg16_shares_six_layers_and_repeats_ten():
    network = Backbone("vgg16", (3, 32, 32), 1 / 16).build(16, 1)
    parts = network.trunk, network.branches
    assert [sum(isinstance(x, nn.Conv2d | nn.Linear) for x in part) for part in parts] == [6, 10]


def test_warping_stops_with_training():
    network, images = Backbone("cnn", (1, 8, 8), warp=0.2).build(2, 2), torch.rand(3, 1, 8, 8)
    assert not network.trunk.warp(images).allclose(images, atol=0.05)
    assert network.eval().trunk.warp(images).equal(images)


def test_verma_and_swamis_variants_learn_the_digits(run):
    ecoc = {"use": "ecoc", "train": {"epochs": 3}}
    suite = digits(
        four=ecoc | {"bits": 16, "bits_per_branch": 4, "codebook": "random"},
        logistic=ecoc | {"codebook": "identity", "activation": "logistic", "bits_per_branch": 10},
    )
    assert (run(suite).summary["clean_accuracy"] > 0.93).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bits": 3, "codebook": "random"}, "too few bits: 3 can tell 8 classes apart"),
        ({"bits": 4}, "too few bits: a Hadamard code of 4 bits has 8 codewords"),
        ({"codebook": "hadamrd"}, "Did you mean 'hadamard'"),
        ({"codebook": "identity", "bits": 16}, "has 10 bits, but bits is 16"),
        ({"codebook": "three.npy"}, "has 3 rows, and the data has 10 classes"),
        ({"codebook": "thre.npy"}, "does not exist. Did you mean 'three.npy'"),
    ],
)
def test_bad_options_name_their_cause(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    np.save("three.npy", CODE)
    with pytest.raises(harness.InputError, match=cause):
        harness.check(digits(m={"use": "ecoc", **options}))


def test_an_own_network_must_give_the_codebooks_bits(tmp_path):
    np.save(tmp_path / "code.npy", np.eye(10))
    own = {
        "use": "ecoc-python",
        "factory": lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, 16)),
        "codebook": str(tmp_path / "code.npy"),
    }
    with pytest.raises(harness.InputError, match=r"has 10 bits.*gives \(16,\)"):
        harness.check(digits(m=own))
