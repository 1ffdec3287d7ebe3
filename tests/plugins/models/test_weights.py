"""Checkpoints as people save them."""

import argparse
import collections
import enum
import functools
import sys
import types
from contextlib import suppress
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision
from torch import nn
from torch.nn import functional

import harness
import nets
from harness_models.api import load_weights
from toys import labelled, linear, row, suite

ZIP, OLD = {}, {"_use_new_zipfile_serialization": False}
FORMATS = [ZIP, OLD, ZIP | {"pickle_protocol": 5}, OLD | {"pickle_protocol": 4}]


def network(seed=0, width=3):
    with harness.search.seeded(seed):
        layers = nn.Conv2d(1, width, 6), nn.BatchNorm2d(width), nn.Flatten(), nn.Linear(width, 4)
        made = nn.Sequential(*layers)
        made(torch.rand(5, 1, 6, 6))
    return made


def holding(**parts):
    return nn.Sequential(collections.OrderedDict(parts))


def under(prefix, weights):
    return {prefix + name: each for name, each in weights.items()}


MEANT, OTHER = network().state_dict(), network(1).state_dict()
LOSS = {"loss.weight": torch.ones(4)}


@pytest.fixture
def load(tmp_path):
    def saved_and_loaded(saved, key=None, into=None, **how):
        torch.save(saved, tmp_path / "w.pt", **how)
        load_weights(into := into or network(2), tmp_path / "w.pt", key)
        return into

    return saved_and_loaded


def assert_same(model, weights=MEANT):
    torch.testing.assert_close(dict(model.state_dict()), dict(weights), rtol=0, atol=0)


@pytest.mark.parametrize(
    "saved",
    [
        MEANT,
        under("module.", MEANT),
        {"epoch": 3, "model": under("_orig_mod.", MEANT)},
        {**MEANT, "epoch": 3, "best": 0.9},
        {"state_dict": under("net.", MEANT) | LOSS},
        {"state_dict": under("model.backbone.module.", MEANT) | LOSS},
        {"run": [{"anything": {7: MEANT}}]},
        (MEANT, 12),
        {"best": MEANT, "last": {name: each.clone() for name, each in MEANT.items()}},
        under("module.model.", MEANT) | under("module.attacker.model.", MEANT),
        {"student": MEANT, "teacher": network(1, width=5).state_dict()},
        {name.replace("3.", "3.module."): each for name, each in MEANT.items()},
    ],
)
def test_any_wrapping_that_fits_in_one_way(load, saved):
    assert_same(load(saved))


@pytest.mark.parametrize("prefix", ["", "net.", "model.", "module.", "model.net."])
def test_the_model_may_have_a_prefix_of_its_own(load, prefix):
    assert_same(load(under(prefix, MEANT), into=holding(net=network(2))).net)


class Settings(dict):
    class Inner:
        pass


class Slotted:
    __slots__ = ("rate",)


class Mode(enum.Enum):
    FAST = 1


Record = collections.namedtuple("Record", "epoch weights")


@pytest.mark.parametrize("how", FORMATS)
def test_other_objects_are_ignored(load, how, monkeypatch):
    gone = types.ModuleType("gone")
    gone.Log = type("Log", (list,), {"__module__": "gone"})
    trained, slotted = network(), Slotted()
    slotted.rate = 0.1
    optimizer = torch.optim.Adam(trained.parameters(), lr=0)
    trained.eval()(torch.rand(2, 1, 6, 6)).sum().backward()
    optimizer.step()
    saved = {
        "args": argparse.Namespace(out=Path("runs"), mode=Mode.FAST, device=torch.device("cpu")),
        "hyper_parameters": Settings(inner=Settings.Inner(), act=functional.gelu, s=slotted),
        "numbers": [np.float64(0.9), np.arange(5), np.random.RandomState(0), {1, 2}, b"\xff", 1j],
        "log": (gone.Log([1, 2]), collections.defaultdict(list, a=[1]), functools.partial(max, 1)),
        "kinds": [torch.eye(2).to_sparse(), torch.ones(2, dtype=torch.uint16), torch.Size([2])],
        "optimizer": optimizer.state_dict(),
        "state_dict": MEANT,
    }
    saved["itself"] = saved
    if how.get("_use_new_zipfile_serialization") is False:
        del saved["kinds"][1]  # The old format has no such type.
    monkeypatch.setitem(sys.modules, "gone", gone)
    save = torch.save

    def save_and_forget(*arguments, **keywords):
        save(*arguments, **keywords)
        monkeypatch.delitem(sys.modules, "gone")

    monkeypatch.setattr(torch, "save", save_and_forget)
    assert_same(load(saved, **how))


@pytest.mark.parametrize(
    "dress",
    [
        lambda model: model,
        lambda model: {"net": nn.DataParallel(model), "acc": np.float32(1)},
        lambda model: holding(net=model, loss=nn.CrossEntropyLoss(torch.ones(4))),
        lambda model: argparse.Namespace(weights=model.state_dict(keep_vars=True)),
        lambda model: Settings(model.state_dict()),
        lambda model: Record(3, model.state_dict()),
    ],
)
@pytest.mark.parametrize("how", [ZIP, OLD])
def test_weights_inside_other_objects(load, dress, how):
    model = network()
    model.register_buffer("scratch", torch.ones(1), persistent=False)
    model.table = torch.ones(2)
    assert_same(load(dress(model), **how))


def test_a_module_whose_class_was_saved_with_it(load):
    class Local(nn.Sequential):
        def forward(self, images):
            return super().forward(images)

    assert_same(load(Local(*network()), pickle_module=cloudpickle, pickle_protocol=4))


class Payload:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("how", FORMATS)
def test_no_code_runs(load, how, tmp_path):
    marker = tmp_path / "marker"
    for payload in (
        Payload(Path.touch, (marker,)),
        Payload(exec, (f"open({str(marker)!r}, 'w').close()",)),
        Payload(torch.save, (1, str(marker))),
        Payload(torch._tensor._rebuild_from_type_v2, (Path.touch, torch.Tensor, (marker,), {})),
    ):
        assert_same(load({"model": MEANT, "extra": payload}, **how))
        assert not marker.exists()
        # The payload is a live one: torch's own loader runs it.
        with suppress(AttributeError):
            torch.load(tmp_path / "w.pt", weights_only=False)
        marker.unlink()


def test_files_that_hold_no_weights_say_what_they_are(load, tmp_path):
    with pytest.raises(harness.InputError, match="found no state dict"):
        load(argparse.Namespace(rate=0.1))
    path = tmp_path / "w.pt"
    torch.jit.save(torch.jit.script(network()), path)
    with pytest.raises(harness.InputError, match="use: torchscript"):
        load_weights(network(), path)
    for how in (ZIP, OLD):
        torch.save({"args": argparse.Namespace(), "model": MEANT}, path, **how)
        for content in (path.read_bytes()[:-20], b"", b"<html>Not found</html>"):
            path.write_bytes(content)
            with pytest.raises(harness.InputError, match="not a whole checkpoint"):
                load_weights(network(), path)


AVERAGED = under("module.", MEANT) | {"n_averaged": torch.tensor(3)}
LIGHTNING = {"state_dict": under("net.", OTHER) | under("ema.", MEANT) | LOSS}


@pytest.mark.parametrize(
    ("saved", "other", "meant"),
    [
        ({"model": OTHER, "model_ema": MEANT}, "model", "model_ema"),
        ({"model": OTHER, "swa": AVERAGED}, "model", "swa.module"),
        (under("net.", OTHER) | under("ema.", MEANT), "net", "ema"),
        (LIGHTNING, "state_dict.net", "state_dict.ema"),
        (OTHER | under("ema.", MEANT), ".", "ema"),
        ({"model": OTHER, "ema": {"model": MEANT}}, "model", "ema.model"),
        ([OTHER, MEANT], "0", "1"),
        ({"model": network(1), "ema": network()}, "model", "ema"),
    ],
)
def test_several_sets_are_listed_and_each_can_be_named(load, saved, other, meant):
    with pytest.raises(harness.InputError, match="weights_key") as raised:
        load(saved)
    listed = str(raised.value).partition("for this model: ")[2].partition(". Name")[0]
    assert set(listed.split(", ")) == {other, meant}
    assert_same(load(saved, meant))
    assert_same(load(saved, other), OTHER)


def test_a_key_may_be_a_part_of_the_path(load):
    for key in ("ema", "ema.", "state_dict.ema."):
        assert_same(load(LIGHTNING, key))
    assert_same(load({"model": OTHER, "swa": AVERAGED}, "swa"))
    assert_same(load(LIGHTNING, "ema", holding(net=network(2))).net)
    with pytest.raises(harness.InputError, match="2 different sets"):
        load(LIGHTNING, "state_dict")
    with pytest.raises(harness.InputError, match=r"Expected one of: state_dict\.ema, state_dict\."):
        load(LIGHTNING, "shadow")
    with pytest.raises(harness.InputError, match="of the wrong shape"):
        load({"model": network(width=5).state_dict(), "ema": {"model": MEANT}}, "model")


WHOLE = linear().state_dict()


@pytest.mark.parametrize("prefix", ["", "module.", "net."])
@pytest.mark.parametrize(
    ("weights", "words"),
    [
        ({"1.weight": WHOLE["1.weight"]}, r"missing: 1\.bias$"),
        (WHOLE | {"extra": torch.zeros(1)}, r"unexpected: (\w+\.)?extra$"),
        (WHOLE | under("3.", nn.Linear(4, 4).state_dict()), r"unexpected: (\w+\.)?3\.weight"),
        (under("2.", linear()[1].state_dict()), r"missing: 1\.weight, 1\.bias; unexpected"),
        (linear(5).state_dict(), r"1.weight \(expected \(4, 36\), found \(5, 36\)\)"),
    ],
)
def test_those_that_do_not_fit_are_named(load, prefix, weights, words):
    model = linear(seed=1)
    with pytest.raises(harness.InputError, match=words):
        load({"state_dict": under(prefix, weights)}, into=model)
    assert_same(model, linear(seed=1).state_dict())


def test_one_stage_of_the_saved_model_loads_only_by_name(load):
    stages = {"0.mean": torch.ones(1)} | under("1.", MEANT)
    with pytest.raises(harness.InputError, match=r"unexpected: 0\.mean.*weights_key: '1'"):
        load(stages)
    assert_same(load(stages, "1"))
    with pytest.raises(harness.InputError, match=r"unexpected: head\.weight"):
        load(under("body.", MEANT) | {"head.weight": torch.ones(1)}, into=holding(body=network()))


@pytest.mark.parametrize("name", ["w.safetensors", "blob"])
def test_safetensors_and_nothing_is_read_later(tmp_path, name):
    safetensors.torch.save_file(under("net.", MEANT), path := tmp_path / name)
    load_weights(model := network(2), path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert_same(model)


def test_layers_that_insist_on_their_version(load, tmp_path):
    def mnasnet():
        return torchvision.models.MNASNet(0.25, num_classes=2)

    saved, into = mnasnet(), mnasnet()
    weights = saved.state_dict()
    wrapped = holding(net=nn.DataParallel(saved)).state_dict()
    for each in (weights, dict(weights), {"state_dict": wrapped}):
        nn.init.zeros_(into.classifier[1].weight)
        assert_same(load(each, into=into), weights)
    safetensors.torch.save_file(weights, tmp_path / "w.safetensors")
    load_weights(into := mnasnet(), tmp_path / "w.safetensors")
    assert_same(into, weights)


def test_the_saved_version_reaches_the_layer(load):
    class Halving(nn.Linear):
        _version = 2

        def _load_from_state_dict(self, weights, prefix, noted, *rest):
            if noted["version"] == 1:
                weights[prefix + "weight"] = weights[prefix + "weight"] / 2
            super()._load_from_state_dict(weights, prefix, noted, *rest)

    old = nn.Linear(2, 2)
    saved = {"args": Settings(), "state_dict": holding(net=holding(fc=old)).state_dict()}
    assert load(saved, into=holding(fc=Halving(2, 2))).fc.weight.equal(old.weight / 2)


def test_a_layer_may_convert_its_older_names(load):
    """As in torchvision's published vision transformers."""

    def vit():
        return torchvision.models.VisionTransformer(8, 4, 1, 1, 4, 4, num_classes=2)

    weights = vit().state_dict()
    older = {
        name.replace("mlp.0.", "mlp.linear_1.").replace("mlp.3.", "mlp.linear_2."): each
        for name, each in weights.items()
    }
    assert older.keys() != weights.keys()
    assert_same(load(older, into=vit()), weights)


@pytest.mark.parametrize(
    "entry",
    [
        {"use": "python", "factory": linear},
        {"use": "resnet", "depth": 8},
        {"use": "ecoc-python", "factory": linear},
        {"use": "torchvision", "name": "resnet18"},
        {"use": "timm", "name": "resnet18"},
    ],
)
def test_a_key_without_weights_is_refused(entry, tmp_path):
    if entry["use"] == "timm":
        pytest.importorskip("timm")
    if entry["use"] == "ecoc-python":
        np.savetxt(tmp_path / "code.csv", 2 * np.eye(4) - 1, delimiter=",")
        entry = entry | {"codebook": str(tmp_path / "code.csv")}
    with pytest.raises(harness.InputError, match=r"weights_key.*give `weights` too"):
        harness.check(suite() | {"models": {"m": entry | {"weights_key": "ema"}}})


def test_a_suite_scores_the_set_that_it_names(run, tmp_path):
    torch.save({"model": linear(seed=1).state_dict(), "model_ema": WHOLE}, tmp_path / "w.pt")
    entry = {"use": "python", "factory": lambda: linear(seed=2), "weights": str(tmp_path / "w.pt")}
    written = suite([], data=labelled())
    with pytest.raises(harness.InputError, match="model, model_ema"):
        run(written | {"models": {"m": entry}})
    named = run(written | {"models": {"m": entry | {"weights_key": "model_ema"}}})
    assert row(named).clean_accuracy == 1


def test_a_public_checkpoint_with_its_authors_logger(real_data):
    model = nets.end_padded_resnet20()
    load_weights(model, real_data / "checkpoints/cifar10-resnet20-pgd.pth.tar")
    arrays = np.load(real_data / "data/cifar10/test-1000.npz")
    test = harness.Split(arrays["x_test"], arrays["y_test"])
    with torch.no_grad():
        decisions = torch.cat([model.eval()(each).argmax(1) for each in test.take().split(100)])
    assert (decisions.numpy() == test.labels).mean() == pytest.approx(0.846)


def test_other_key_names_are_shown_from_the_weights_and_not_from_the_optimiser(load):
    moments = {"step": torch.tensor(1), "exp_avg": torch.ones(3), "exp_avg_sq": torch.ones(3)}
    weights = {"fc.weight": torch.ones(4, 3), "fc.bias": torch.ones(4)}
    saved = {"optimizer": {"state": {7: moments, 8: {"momentum_buffer": torch.ones(3)}}}}
    with pytest.raises(harness.InputError, match=r"under state_dict\).*unexpected: fc.weight"):
        load(saved | {"state_dict": weights})


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("named", [False, True])
def test_an_average_of_the_parameters_alone_is_a_second_set(load, named, frozen):
    def built():
        model = network(2)
        model[0].requires_grad_(not frozen)
        return model

    shadow = {name: MEANT[name] for name, each in built().named_parameters() if each.requires_grad}
    ema = {"decay": 0.9, "shadow_params": shadow if named else list(shadow.values())}
    saved = {"model": OTHER, "ema": ema}
    with pytest.raises(harness.InputError, match=r"2 different sets.*model, ema.shadow_params"):
        load(saved, into=built())
    assert_same(load(saved, "model", built()), OTHER)
    assert_same(load(saved, "ema", built()), OTHER | shadow)


def test_an_average_reaches_both_names_of_a_tied_parameter(load):
    def tied():
        layer = nn.Linear(2, 2, bias=False)
        return nn.Sequential(layer, layer)

    saved = {"model": tied().state_dict(), "ema": {"shadow_params": [torch.eye(2)]}}
    assert load(saved, "ema", tied())[1].weight.equal(torch.eye(2))


def test_lists_that_are_no_other_average_of_this_model_are_ignored(load):
    same, other = ([*network(seed).parameters()] for seed in (0, 1))
    assert_same(load({"model": MEANT, "ema": same, "gradients": other, "ema_critic": other[:2]}))
