"""A user's project into which faults can be planted, with the tables of an undisturbed run."""

import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd

import harness
import warm
from toys import labelled

SUITE = """\
plugins: [faulty.py]
data: {use: npz, path: data.npz}
models:
  m: {use: python, factory: "faulty.py:build"}
threats:
  t: {norm: linf, eps: [0.01, 0.02, 0.03]}
attacks: [pgd, fgsm, faulty]
"""
FAULTY = """
import os, pathlib, signal, time
import torch
import harness
from neighbour import Net

def build():
    return Net()

def faulty(task):
    # The test leaves a file whose name is the fault. All but `deadly` strike once.
    folder = pathlib.Path(os.environ["FAULTS"])
    for fault in folder.glob("*.fault") if task.eps == 0.02 and len(task.images) < 50 else ():
        if fault.stem == "deadly":
            os._exit(1)
        fault.unlink()
        if fault.stem.startswith("SIG"):
            os.kill(os.getpid(), getattr(signal, fault.stem))
        while fault.stem == "loop":
            task.model(task.images)
        time.sleep(1000)
    return task.images + task.eps * torch.randn_like(task.images).sign()

@harness.hookimpl
def harness_attacks():
    return {"faulty": faulty}
"""
NEIGHBOUR = """
import functools
import torch

@functools.cache
def one():
    return 1

class Net(torch.nn.Sequential):
    def forward(self, images):
        from imported_late import same

        return super().forward(same(images)) * one()

    def __init__(self):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(36, 4))
        self[1].weight.data = torch.randn(4, 36, generator=torch.Generator().manual_seed(0))
        self[1].bias.data = -0.5 * self[1].weight.data.sum(1)
        torch.nn.utils.parametrizations.weight_norm(self[1])
"""
FILES = {
    "suite.yaml": SUITE,
    "faulty.py": FAULTY,
    "neighbour.py": NEIGHBOUR,
    "imported_late.py": "def same(images): return images",
}


class Project:
    # In each of two chunks: the clean pass, and three attacks at three budgets.
    attack_units = 20
    # Every project starts alike, so the first one's run serves them all.
    undisturbed = None

    def __init__(self, folder, patch):
        self.folder = folder / "project"
        self.folder.mkdir()
        for name, text in FILES.items():
            (self.folder / name).write_text(text)
        images, labels = labelled(300)
        np.savez(self.folder / "data.npz", x_test=images, y_test=labels)
        patch.setenv("FAULTS", str(self.folder))
        if Project.undisturbed is None:
            patch.setenv("HARNESS_CACHE", str(folder / "undisturbed"))
            Project.undisturbed = self.run(out=folder / "reference")
        patch.setenv("HARNESS_CACHE", str(folder / "cache"))
        self.cache = folder / "cache"

    def plant(self, fault):
        (self.folder / f"{fault}.fault").touch()

    @property
    def planted(self):
        return list(self.folder.glob("*.fault"))

    @property
    def stored(self):
        return list(self.cache.rglob("*.safetensors"))

    def run(self, **options):
        options = {"out": self.folder / "out", "progress": False} | options
        return harness.run(self.folder / "suite.yaml", **options)

    def start(self, *words, out="out", cold=False, **options):
        """`cold` is for a test of all that Python does up to its exit."""
        command = "-m", "harness", "run", "suite.yaml", "--out", out, *words
        if not cold:
            return warm.Python(*command, cwd=self.folder, **options)
        return subprocess.Popen(
            [sys.executable, *command],
            cwd=self.folder,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            # Tests that run in the background would pass on their deafness to Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    def assert_undisturbed(self, results):
        assert results.exit_status == 0
        for name, table in self.undisturbed.tables.items():
            pair = (
                each.drop(columns="seconds", errors="ignore")
                for each in (results.tables[name], table)
            )
            pd.testing.assert_frame_equal(*pair, check_exact=True)


def assert_only_one_unit_failed(results, reason):
    failed = results.summary[results.summary["status"] == "failed"]
    assert failed[["attack", "eps"]].to_numpy().tolist() == [["faulty", 0.02], ["worst-case", 0.02]]
    assert reason in failed["reason"].iloc[0]


def small_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))


def wait_until(condition, seconds=200):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)
