"""A result is reused only if all that decides it is seen to be the same."""

import copy
import itertools
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import harness
from harness.planning.units import INSIDE_A_UNIT
from harness.storage.code_fingerprint import CORE, logic_digest
from harness.storage.contents import contents_of
from toys import Through, boundary_distances, codes, labelled, linear, plugin, row, suite

pytestmark = pytest.mark.usefixtures("empty_cache")
SETTINGS = {"shift": 0.0}


def cached(results):
    return results.record["units"]["cached"]


def true_figure(model, eps=0.02):
    images, labels = labelled()
    holds = (model(images).argmax(1) == labels) & (boundary_distances(model, images) > eps)
    return holds.double().mean()


def in_a_closure(model):
    weight, bias = (each.detach() for each in model.parameters())
    return Through(nn.Flatten(), after=lambda x: x @ weight.T + bias)


def in_a_dict(model):
    holder = Through(nn.Identity())
    holder.parts = {"nets": [model]}
    holder.after = lambda x: holder.parts["nets"][0](x)
    return holder


def in_a_hook(model):
    holder = nn.Identity()
    holder.register_forward_hook(lambda _, __, images: model(images))
    return holder


@pytest.mark.parametrize("hide", [in_a_closure, in_a_dict, in_a_hook])
def test_weights_count_wherever_they_are_held(run, hide):
    other = linear()
    other[1].bias.data[0] += 0.4
    assert true_figure(other) != true_figure(linear())
    for model, reused in (linear(), False), (other, False), (copy.deepcopy(other), True):
        results = run(suite(["strongest"], hide(model)))
        assert row(results).robust_accuracy == true_figure(model)
        assert bool(cached(results)) == reused


@pytest.mark.parametrize("place", ["global", "variable", "file"])
def test_a_setting_counts_even_if_only_attacked_images_meet_it(run, monkeypatch, tmp_path, place):
    """The step lies above every pixel of the images that the model is first tried on."""
    file, data = tmp_path / "shift.txt", labelled()
    read = {
        "global": lambda: SETTINGS["shift"],
        "variable": lambda: float(__import__("os").environ["TOY_" + "SHIFT"]),
        "file": lambda: float(file.read_text()),
    }[place]
    model = Through(before=lambda x: x - read() if (x == 1).all() else x)
    white = plugin(white=lambda task: torch.ones_like(task.images))
    for shift, reused in (0.0, False), (0.0, True), (1.0, False):
        monkeypatch.setitem(SETTINGS, "shift", shift)
        monkeypatch.setenv("TOY_SHIFT", str(shift))
        file.write_text(str(shift))
        results = run(suite(["white"], model, data, eps=1), plugins=white)
        answer = linear()(torch.full((1, 1, 6, 6), 1 - shift)).argmax()
        assert row(results).robust_accuracy == (data[1] == answer).double().mean()
        assert (results.record["units"]["computed"] == 0) == reused


def test_declared_randomness_counts(run):
    def plugin_with(random):
        class Plugin:
            @harness.hookimpl
            def harness_defenses(self):
                return {"same": harness.defense(random=random)(lambda model: model)}

        return [Plugin()]

    written = suite(["fgsm"])
    written["models"]["m"]["defenses"] = ["same"]
    run(written, plugins=plugin_with(False))
    assert cached(run(written, plugins=plugin_with(True))) == 0


def test_gradients_that_vary_in_their_last_digits_still_hit(run):
    def wobbly(images):
        if images.requires_grad:
            images.register_hook(lambda slope: slope * (1 + 1e-7 * id(slope) % 1e-6))
        return images

    run(suite(["fgsm"], Through(before=wobbly)))
    assert run(suite(["fgsm"], Through(before=wobbly))).record["units"]["computed"] == 0


def test_a_change_inside_a_library_shows_in_the_outputs(run, monkeypatch):
    model = nn.Sequential(linear(), nn.Tanh())
    run(suite(["fgsm"], model))
    monkeypatch.setattr(torch, "tanh", torch.sin)
    assert cached(run(suite(["fgsm"], model))) == 0


@pytest.mark.parametrize("unseen", ["handle", "program", "generator"])
def test_what_cannot_be_seen_is_not_reused_and_the_run_says_so(run, caplog, unseen):
    def build():
        model, draws = Through(), np.random.default_rng(0)
        if unseen == "handle":
            model.database = sqlite3.connect(":memory:")
        elif unseen == "program":
            model.before = lambda x: x + subprocess.run(["true"]).returncode
        else:
            model.after = lambda z: z + 0.01 * draws.random()
        return suite(["fgsm"], model, labelled(4))

    run(build())
    results = run(build())
    assert cached(results) == 0
    assert "not-cached" in codes(results)
    assert "not reused" in caplog.text


NETS = """
import os, pathlib
from torch import nn

KIND = {kind}

def net():
    if edit := os.environ.get("EDIT"):
        file = pathlib.Path(__file__)
        file.write_text(file.read_text().replace("images * 1", edit))
    return Net()

class Net(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Flatten(), nn.Linear(64, 16), getattr(nn, KIND)(), nn.Linear(16, 10))
    def forward(self, images):
        return super().forward(images * 1)
"""


@pytest.fixture
def trained(tmp_path, run):
    def clean_accuracy(**keywords):
        entry = {"use": "python", "factory": f"{tmp_path}/nets.py:net", "train": {"epochs": 2}}
        written = suite({}) | {"data": {"use": "digits"}, "models": {"m": entry}}
        return row(run(written, **keywords)).clean_accuracy

    return clean_accuracy


@pytest.mark.parametrize(
    "kind", ['os.environ["KIND"]', 'pathlib.Path(__file__).with_name("kind").read_text()']
)
def test_an_architecture_chosen_outside_the_file_is_trained_anew(
    trained, tmp_path, monkeypatch, kind
):
    (tmp_path / "nets.py").write_text(NETS.format(kind=kind))

    def choose(name):
        monkeypatch.setenv("KIND", name)
        (tmp_path / "kind").write_text(name)

    choose("ReLU")
    trained()
    choose("Sigmoid")
    after_the_other = trained(fresh=True)
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "another"))
    assert after_the_other == trained()


def test_a_file_edited_during_a_run_keeps_its_old_results_apart(trained, tmp_path, monkeypatch):
    (tmp_path / "nets.py").write_text(NETS.format(kind='"ReLU"'))
    monkeypatch.setenv("EDIT", "images * 0")
    assert trained() > 0.6
    assert trained() < 0.2


def test_code_typed_at_a_prompt_is_keyed_by_what_it_does():
    def typed(text):
        exec(text, space := {"__name__": "__main__"})
        return contents_of(space["step"]).digest

    first = "LIMIT = 7\ndef step(x): return x.clamp(max=LIMIT)"
    assert typed(first) == typed("# A comment\n" + first)
    assert (
        len({typed(first), typed(first.replace("7", "8")), typed(first.replace("max", "min"))}) == 3
    )


def test_a_key_is_the_same_in_another_process():
    program = (
        "import torch, torchvision; from harness.storage.contents import contents_of;"
        "torch.manual_seed(0); model = torchvision.models.squeezenet1_1();"
        "print(contents_of(model, {'a', 'b'}).digest)"
    )
    runs = [subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) for _ in "ab"]
    first, second = (each.communicate()[0] for each in runs)
    assert first == second != b""


def test_messages_and_comments_are_not_in_the_cores_key():
    source = (CORE / "judging" / "judge.py").read_text()
    reworded = source.replace("outside the budget", "past the budget").replace("The one judge", "A")
    assert reworded != source
    assert logic_digest(reworded.encode()) == logic_digest(source.encode())
    assert logic_digest(source.replace("2e-5", "3e-5").encode()) != logic_digest(source.encode())


def test_the_cores_key_covers_the_code_that_a_unit_runs(run, monkeypatch):
    from harness.execution import dispatch

    ran, results_of = set(), dispatch.results_of

    def traced(outcomes, *arguments):
        def each():
            while True:
                sys.setprofile(lambda frame, *_: ran.add(Path(frame.f_code.co_filename)))
                try:
                    outcome = next(outcomes)
                finally:
                    sys.setprofile(None)
                yield outcome

        return results_of(each(), *arguments)

    monkeypatch.setattr(dispatch, "results_of", traced)
    written = suite(["pgd", "strongest"], nn.Sequential(nn.Conv2d(1, 1, 1), linear()), labelled(8))
    written["models"]["m"] |= {"scale": 2, "size": 6}
    run(written)
    keyed = set(itertools.chain.from_iterable(CORE.glob(f"{name}.py") for name in INSIDE_A_UNIT))
    ran -= {CORE / "execution" / "ledger.py", CORE / "planning" / "keyed_models.py"}
    others = {file.relative_to(CORE).parts[0] for file in ran - keyed if file.is_relative_to(CORE)}
    # These import libraries, watch what is read, and fetch a unit's inputs.
    assert others <= {"components", "data", "storage", "__init__.py"} and len(ran & keyed) > 8
