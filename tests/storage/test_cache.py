"""Never a stale result, and nothing computed twice."""

import importlib
import os

import numpy as np
import pytest
import torch

from harness.storage.cache import describe_cache, prune
from harness.storage.code_fingerprint import library_digest
from harness.storage.contents import contents_of
from toys import labelled, linear, row

NETS = """
import os, torch
from layers import squash

class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(36, 4))
    def forward(self, images):
        return super().forward(squash(images)).roll(int(os.environ.get("TOY_ROLL", 0)), 1)
"""
# The threshold lies beyond every probe, so that only the source shows a change to it.
LAYERS = "def squash(images):\n    return images.clamp(max=7)\n"
PLUGIN = """
import harness
from strength import SHARE

def nudge(task):
    return task.images + SHARE * task.eps

@harness.hookimpl
def harness_attacks():
    return {"nudge": nudge}
"""
SUITE = """
plugins: [mine.py]
data: {use: npz, path: data.npz, select: first, samples: 300}
models:
  m: {use: python, factory: "nets.py:Net", weights: net.pt}
threats:
  t: {norm: linf, eps: [0.02]}
attacks:
  nudge: {use: nudge}
  fgsm: {use: fgsm}
"""


@pytest.fixture
def project(tmp_path, empty_cache):
    files = {"nets.py": NETS, "layers.py": LAYERS, "mine.py": PLUGIN, "suite.yaml": SUITE}
    for name, text in {**files, "strength.py": "SHARE = 0.5\n"}.items():
        (tmp_path / name).write_text(text)
    images, labels = labelled(600)
    np.savez(tmp_path / "data.npz", x_test=images, y_test=labels)
    torch.save(linear().state_dict(), tmp_path / "net.pt")
    return tmp_path


def computed(results):
    return results.record["units"]["computed"]


def test_a_rerun_computes_only_what_is_new(run, project):
    path = project / "suite.yaml"
    first = run(path)
    assert computed(run(path)) == 0
    assert run(path).summary.equals(first.summary)
    assert computed(run(path, overrides=["attacks.more={use: art.fgsm}"])) == 2
    assert computed(run(path, overrides=["threats.t.eps=[0.02, 0.03]"])) == 2 * 2 + 1
    # The full first chunk stays: the clean pass and two attacks run on the other two.
    assert computed(run(path, overrides=["data.samples=600"])) == 2 * 3
    assert computed(run(path, fresh=True)) == computed(first)


def rewrite(path, old, new):
    """An edit of the same length in the same second, which fools Python's own bytecode cache."""
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def other_images(project):
    images, labels = labelled(600)
    np.savez(project / "data.npz", x_test=images.flip(3), y_test=labels)


@pytest.mark.parametrize(
    "change",
    [
        lambda project, _: torch.save(linear(seed=1).state_dict(), project / "net.pt"),
        lambda project, _: rewrite(project / "layers.py", "7", "8"),
        lambda project, _: other_images(project),
        lambda _, patch: patch.setenv("TOY_ROLL", "1"),
        lambda _, patch: patch.setattr(
            "harness.planning.units.core_digest", lambda: "another release"
        ),
    ],
    ids=["weights", "imported file", "data", "behaviour", "release"],
)
def test_a_change_leaves_nothing_cached(run, project, monkeypatch, change):
    run(project / "suite.yaml")
    change(project, monkeypatch)
    assert run(project / "suite.yaml").record["units"]["cached"] == 0


def test_a_file_that_an_attack_imports_reruns_that_attack_with_the_new_code(run, project):
    before = run(project / "suite.yaml")
    rewrite(project / "strength.py", "0.5", "0.0")
    after = run(project / "suite.yaml")
    assert computed(after) == 2 + 1
    assert row(before, "nudge").robust_accuracy < row(after, "nudge").robust_accuracy == 1


def test_so_does_a_file_that_is_imported_inside_the_attack(run, project):
    late = PLUGIN.replace("from strength import SHARE", "")
    late = late.replace("    return task", "    from strength import SHARE\n    return task")
    (project / "mine.py").write_text(late)
    assert row(run(project / "suite.yaml"), "nudge").robust_accuracy < 1
    (project / "strength.py").write_text("SHARE = 0")
    assert row(run(project / "suite.yaml"), "nudge").robust_accuracy == 1


def test_a_module_that_is_edited_but_not_reloaded_keeps_its_old_key(tmp_path, monkeypatch):
    (tmp_path / "edited.py").write_text("SHARE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("edited")
    before = contents_of(module)
    (tmp_path / "edited.py").write_text("SHARE = 0.5")
    assert contents_of(module) == before != contents_of(importlib.reload(module))


def test_options_and_library_releases_count(run, project, monkeypatch):
    path, pgd = project / "suite.yaml", "attacks={pgd: {use: art.pgd, max_iter: %d}}"
    run(path, overrides=[pgd % 2])
    assert computed(run(path, overrides=[pgd % 3])) == 3
    monkeypatch.setattr(
        "harness.planning.units.library_digest",
        lambda module: "newer" if module == "art" else library_digest(module),
    )
    assert computed(run(path, overrides=[pgd % 3])) == 3


def test_pruning_spares_what_was_used_and_what_is_not_ours(run, project, empty_cache):
    run(project / "suite.yaml")
    files = list(empty_cache.rglob("*.safetensors"))
    stranger = files[0].with_name("notes.txt")
    stranger.write_text("mine")
    for file in (*files, stranger):
        os.utime(file, (0, 0))
    kept = run(project / "suite.yaml", overrides=["attacks.nudge=null"]).record["units"]["cached"]
    kept += 2  # The model's own outputs, and the verdict on its set-up.
    assert f"{len(files)} files" in describe_cache()
    assert prune(30, models=False).startswith(f"Deleted {len(files) - kept} files")
    assert computed(run(project / "suite.yaml", overrides=["attacks.nudge=null"])) == 0
    assert stranger.exists()
