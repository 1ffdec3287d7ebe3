"""Changes that no weight and no line of code shows still give a new result."""

import base64
import functools
import glob
import hashlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file as read_tensors
from safetensors.torch import save_file
from torch import nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from harness import InputError
from harness.components.registry import KINDS, Registry
from harness.storage.code_fingerprint import library_digest, origin_of
from harness.storage.contents import contents_of
from harness.storage.reads import are_current, noting_reads
from toys import Through, boundary_distances, codes, labelled, linear, plugin, row, suite

pytestmark = pytest.mark.usefixtures("empty_cache")


def twins():
    first, second = nn.Linear(2, 2), nn.Linear(2, 2)
    for each in (*first.parameters(), *second.parameters()):
        nn.init.ones_(each)
    return nn.Sequential(first, second, nn.Dropout())


CHANGES = {
    "frozen": lambda net: net[0].requires_grad_(False),
    "tied": lambda net: setattr(net[1], "weight", net[0].weight),
    "tied through a view": lambda net: setattr(net[1].weight, "data", net[0].weight.data.t()),
    "gradient hook": lambda net: net[0].weight.register_hook(torch.neg),
    "later hook": lambda net: net[0].weight.register_post_accumulate_grad_hook(print),
    "attribute": lambda net: setattr(net[0].weight, "rate", 0.1),
    "mode": lambda net: net[2].eval(),
    "module hook": lambda net: net.register_forward_hook(print),
}


@pytest.mark.parametrize("form", [lambda net: net, torch.fx.symbolic_trace])
@pytest.mark.parametrize("change", CHANGES)
def test_what_shapes_training_counts(change, form):
    before, net = contents_of(form(twins())), form(twins())
    assert contents_of(net).digest == before.digest
    CHANGES[change](net if isinstance(net, nn.Sequential) else Indexed(net))
    after = contents_of(net)
    assert after.digest != before.digest and not after.unseen


class Indexed:
    def __init__(self, traced):
        self.traced, self.register_forward_hook = traced, traced.register_forward_hook

    def __getitem__(self, place):
        return self.traced.get_submodule(str(place))


def test_a_frozen_layer_is_trained_anew(run, monkeypatch, tmp_path):
    def accuracy(trainable):
        def net():
            hidden = nn.Linear(64, 4).requires_grad_(trainable)
            return nn.Sequential(nn.Flatten(), hidden, nn.Linear(4, 10))

        entry = {"use": "python", "factory": net, "train": {"epochs": 1}}
        data = {"use": "digits", "samples": 100}
        return row(run(suite({}) | {"data": data, "models": {"m": entry}})).clean_accuracy

    whole, frozen = accuracy(True), accuracy(False)
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "another"))
    assert whole != frozen == accuracy(False)


@pytest.mark.parametrize(
    "register",
    [
        nn.modules.module.register_module_forward_hook,
        nn.modules.module.register_module_forward_pre_hook,
        register_optimizer_step_post_hook,
    ],
)
def test_a_global_hook_counts_while_it_is_there(register):
    plain = contents_of(twins()).digest
    with register(lambda *_: None):
        assert contents_of(twins()).digest != plain
    assert contents_of(twins()).digest == plain


@pytest.mark.parametrize(
    ("owner", "name"),
    [(nn.functional, "relu"), (torch, "relu"), (torch.Tensor, "relu"), (nn.Linear, "forward")],
)
def test_a_patch_counts_by_what_it_does(monkeypatch, owner, name):
    keys = [contents_of(twins())]
    for patch in (lambda x: x, lambda x: -x):
        monkeypatch.setattr(owner, name, patch)
        keys.append(contents_of(twins()))
    assert len({each.digest for each in keys if not each.unseen}) == 3


def test_the_command_line_counts_only_for_code_that_names_it(monkeypatch):
    models = Through(before=lambda x: x * ("--on" in sys.argv)), Through(before=lambda x: x)
    before = [contents_of(each).digest for each in models]
    monkeypatch.setattr(sys, "argv", [*sys.argv, "--on"])
    assert [contents_of(each).digest in before for each in models] == [False, True]


def in_a_thread(function, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


READERS = {
    "exists": lambda file: os.path.exists(file),  # noqa: PTH110
    "is_file": lambda file: file.is_file(),
    "glob": lambda file: glob.glob(f"{file.parent}/*"),  # noqa: PTH207
    "rglob": lambda file: list(file.parent.parent.rglob("*.on")),
    "listdir": lambda file: os.listdir(file.parent),  # noqa: PTH208
    "own code in a thread": lambda file: in_a_thread(lambda: file.exists()),
    "a library in a thread": lambda file: in_a_thread(Path.exists, file),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_look_at_the_disk_is_noted(tmp_path, reader):
    (file := tmp_path / "flags/switch.on").parent.mkdir()
    originals = os.stat, os.path.exists, type(os.environ)
    with noting_reads(reads := {}):
        assert not READERS[reader](file)
    assert are_current(reads) and originals == (os.stat, os.path.exists, type(os.environ))
    file.touch()
    assert not are_current(reads)


BESIDE_A_WATCH = """
import os, threading
from harness.storage.reads import noting_reads

def watch():
    with noting_reads(reads):
        barrier.wait(), barrier.wait()

reads, barrier = {}, threading.Barrier(2)
threading.Thread(target=watch).start()
barrier.wait()
os.getenv("BY_THE_PROGRAM"), (lambda: os.getenv("BY_A_FUNCTION"))()
barrier.wait()
print(*reads)
"""


def test_what_the_program_does_meanwhile_is_not_noted():
    """A Dask worker's main thread talks to the scheduler while another attacks."""
    said = subprocess.check_output([sys.executable, "-c", BESIDE_A_WATCH], text=True)
    assert said.strip() == "variable BY_A_FUNCTION"


def test_a_glob_or_an_import_does_not_count_the_rest_of_a_folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    with noting_reads(reads := {}):
        assert not [*tmp_path.glob("*.on"), *glob.glob("*.off", root_dir=tmp_path)]  # noqa: PTH207
        with pytest.raises(ImportError):
            __import__("not_in_that_folder")
    (tmp_path / "reports").mkdir()
    assert are_current(reads)
    (tmp_path / "switch.off").touch()
    assert not are_current(reads)


class Constant(nn.Module):
    def __init__(self, value):
        super().__init__()
        self.value = value

    def forward(self):
        return self.value


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["script", "safetensors"])
def test_an_attack_follows_a_file_that_native_code_reads(run, tmp_path, kind):
    folder, model = str(tmp_path), linear()
    read = {
        "script": lambda: torch.jit.load(f"{folder}/share")(),
        "safetensors": lambda: read_tensors(f"{folder}/share")["share"],
    }[kind]

    def nudge(task):
        weights = task.model(task.images).new_tensor(slopes)
        tries = [
            task.images + read() * task.eps * (each - weights[task.labels]).sign().view(-1, 1, 6, 6)
            for each in weights
        ]
        best = task.images
        for each in tries:
            fooled = task.model(each).argmax(1) != task.labels
            best = torch.where(fooled.view(-1, 1, 1, 1), each, best)
        return best

    slopes, distances = model[1].weight.tolist(), boundary_distances(model, labelled()[0])
    for share in (0.25, 1.0):
        if kind == "script":
            torch.jit.script(Constant(share)).save(tmp_path / "share")
        else:
            save_file({"share": torch.tensor(share)}, tmp_path / "share")
        results = run(suite(["nudge"]), plugins=plugin(nudge=nudge))
        assert row(results).robust_accuracy == (distances > 0.02 * share).double().mean()
    again = run(suite(["nudge"]), plugins=plugin(nudge=nudge))
    is_seen = kind == "script"
    assert (again.record["units"]["computed"] == 0) == is_seen == ("not-cached" not in codes(again))


class Loading(nn.Module):
    def __init__(self, file):
        super().__init__()
        self.load_scale(file)

    def load_scale(self, file):
        self.scale = read_tensors(file)["scale"]


class Reloading(Loading):
    def forward(self, file):
        self.load_scale(file)


def test_a_native_reader_that_only_built_the_model_does_not_stop_its_reuse(tmp_path):
    save_file({"scale": torch.ones(1)}, file := tmp_path / "scale.safetensors")
    assert not contents_of(Loading(file)).unseen
    assert "load_file" in contents_of(Reloading(file)).unseen


@pytest.mark.parametrize("spelling", [str, Path])
def test_a_named_file_counts_by_its_content(tmp_path, spelling):
    file, log = tmp_path / "table.h5", tmp_path / "calls.log"
    held = {"table": spelling(file), "log": spelling(log)}
    keys = [contents_of(held).digest]
    for path, content in (file, "a"), (file, "b"), (log, "c"):
        path.write_text(content)
        keys.append(contents_of(held).digest)
    assert len(set(keys)) == 3 and keys[2] == keys[3]


def test_fresh_replaces_a_result_whose_change_the_key_missed(run, monkeypatch):
    def step(task):
        return torch.ones_like(task.images) if sys.white else task.images

    def figure(white, analyses=(), **keywords):
        monkeypatch.setattr(sys, "white", white, raising=False)
        models = {"m": linear(), "other": linear(seed=1)}
        written = suite(["step"], models, eps=1, analyses=list(analyses))
        return row(run(written, plugins=plugin(step=step), **keywords), model="m").robust_accuracy

    assert figure(False, ["transfer"]) == 1
    assert figure(True, fresh=True) == figure(True) < 1


def test_only_what_a_record_lists_unchanged_is_a_library(tmp_path, monkeypatch):
    for name in ("listed", "edited", "mine"):
        (tmp_path / f"{name}.py").write_text("A = 2" if name == "edited" else "A = 1")
    recorded = base64.urlsafe_b64encode(hashlib.sha256(b"A = 1").digest()).decode().rstrip("=")
    for name in ("listed", "bare"):
        (tmp_path / f"{name}-1.dist-info").mkdir()
    (tmp_path / "listed-1.dist-info/RECORD").write_text(
        f"listed.py,sha256={recorded},5\nedited.py,sha256={recorded},5\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    found = [origin_of(f"{tmp_path}/{name}.py") for name in ("listed", "edited", "mine")]
    assert found == ["library", "local", "local"]


def test_a_package_without_a_record_counts_by_its_files(tmp_path, monkeypatch):
    (file := tmp_path / "dist-packages/unrecorded/__init__.py").parent.mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "dist-packages")
    digests = set()
    for source in ("VERSION = 1", "VERSION = 1.1"):
        file.write_text(source)
        digests.add(library_digest.__wrapped__("unrecorded"))
    assert origin_of(str(file)) == "library" and len(digests) == 2


def test_the_methods_of_built_in_types_are_told_apart():
    methods = vars(dict)["fromkeys"], str.upper, str.lower, int.__add__, (1).__add__, (2).__add__
    keys = [contents_of(each) for each in methods]
    assert len({each.digest for each in keys if not each.unseen}) == len(methods)


@pytest.mark.parametrize("kind", KINDS)
def test_every_built_in_component_can_be_keyed(kind):
    unseen = {}
    for component in Registry().components(kind):
        try:
            unseen[component.name] = contents_of(component.load()).unseen
        except InputError:  # Its library is not installed.
            continue
    assert unseen and not {name: why for name, why in unseen.items() if why}


def test_a_setting_that_a_trained_model_read_once_and_remembered_counts(run, monkeypatch):
    def accuracy(gain):
        monkeypatch.setenv("GAIN", gain)
        remembered = functools.cache(lambda: float(os.environ["GAIN"]))

        def build():
            return Through(linear(10, (1, 8, 8)), before=lambda images: images * remembered())

        model = {"use": "python", "factory": build, "train": {"epochs": 10}}
        digits = suite(["fgsm"]) | {"data": {"use": "digits", "samples": 200}}
        return row(run(digits | {"models": {"m": model}})).clean_accuracy

    accuracy("1")
    after_another = accuracy("-1")
    monkeypatch.setenv("HARNESS_CACHE", os.environ["HARNESS_CACHE"] + "-empty")
    assert after_another == accuracy("-1")
