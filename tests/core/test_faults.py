"""Faults in real processes. Afterwards the tables must be those of an undisturbed run."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from PIL import Image

import harness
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
    # The test leaves a file whose name is the fault. It strikes once, in the second chunk.
    folder = pathlib.Path(os.environ["FAULTS"])
    for fault in folder.glob("*.fault") if task.eps == 0.02 and len(task.images) < 50 else ():
        fault.unlink()
        if fault.stem == "hang":
            time.sleep(1000)
        os.kill(os.getpid(), getattr(signal, fault.stem))
        time.sleep(10)
    return task.images + task.eps * torch.randn_like(task.images).sign()

@harness.hookimpl
def harness_attacks():
    return {"faulty": faulty}
"""
NEIGHBOUR = """
import torch

class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(36, 4))
        self[1].weight.data = torch.randn(4, 36, generator=torch.Generator().manual_seed(0))
        self[1].bias.data = -0.5 * self[1].weight.data.sum(1)
"""


class Project:
    def __init__(self, folder, patch):
        self.folder = folder / "project"
        self.folder.mkdir()
        for name, text in ("suite.yaml", SUITE), ("faulty.py", FAULTY), ("neighbour.py", NEIGHBOUR):
            (self.folder / name).write_text(text)
        images, labels = labelled(300)
        np.savez(self.folder / "data.npz", x_test=images, y_test=labels)
        patch.setenv("FAULTS", str(self.folder))
        patch.setenv("HARNESS_CACHE", str(folder / "undisturbed"))
        self.undisturbed = self.run(out=folder / "reference")
        patch.setenv("HARNESS_CACHE", str(folder / "cache"))
        self.cache = folder / "cache"

    def plant(self, fault):
        (self.folder / f"{fault}.fault").touch()

    def run(self, **options):
        options = {"out": self.folder / "out", "progress": False} | options
        return harness.run(self.folder / "suite.yaml", **options)

    def start(self, *words, out="out", **options):
        command = [sys.executable, "-m", "harness", "run", "suite.yaml", "--out", out, *words]
        return subprocess.Popen(
            command, cwd=self.folder, stderr=subprocess.PIPE, text=True, **options
        )

    def assert_undisturbed(self, results):
        assert results.exit_status == 0
        for name, table in self.undisturbed.tables.items():
            pair = (
                each.drop(columns="seconds", errors="ignore")
                for each in (results.tables[name], table)
            )
            pd.testing.assert_frame_equal(*pair, check_exact=True)


@pytest.fixture
def project(tmp_path, monkeypatch):
    return Project(tmp_path, monkeypatch)


@pytest.mark.parametrize(("fault", "status"), [("SIGINT", 130), ("SIGKILL", -signal.SIGKILL)])
def test_a_stopped_run_repeats_only_the_unit_in_flight(project, fault, status):
    project.plant(fault)
    # A test run in the background would pass on its deafness to Ctrl-C.
    process = project.start(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert "Traceback" not in process.communicate(timeout=400)[1]
    assert process.returncode == status
    results = project.run()
    # The first chunk is whole; the second has its clean pass, pgd, fgsm and one faulty budget.
    assert results.record["units"]["cached"] == 10 + 8
    project.assert_undisturbed(results)


def test_killed_training_goes_on_from_its_last_epoch(project, monkeypatch):
    learner = """
import os, signal
from pathlib import Path
from neighbour import Net

class Learner(Net):
    steps = 0
    def forward(self, images):
        Learner.steps += self.training
        for fault in Path(os.environ["FAULTS"]).glob("training.kill"):
            if Learner.steps == 25:
                fault.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        Path(os.environ["FAULTS"], "steps").write_text(str(Learner.steps))
        return super().forward(images)
"""
    (project.folder / "learner.py").write_text(learner)
    images, labels = labelled(300)
    np.savez(
        project.folder / "data.npz", x_test=images, y_test=labels, x_train=images, y_train=labels
    )
    model = "models.m={use: python, factory: 'learner.py:Learner', train: {epochs: 4}}"
    (project.folder / "training.kill").touch()
    assert project.start("--set", model).wait(timeout=400) == -signal.SIGKILL
    resumed = project.run(overrides=[model])
    assert (project.folder / "steps").read_text() == "20"  # Two of four epochs of ten steps.
    monkeypatch.setenv("HARNESS_CACHE", str(project.cache / "other"))
    assert project.run(overrides=[model]).samples.equals(resumed.samples)


def test_a_full_disk_then_a_truncated_file(project):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    process = project.start(preexec_fn=small_disk)
    assert "File too large" in process.communicate(timeout=400)[1]
    assert process.returncode == 3
    assert not list(project.cache.rglob("*.partial"))
    project.assert_undisturbed(project.run())
    files = sorted(project.cache.rglob("*.safetensors"))
    files[0].write_bytes(files[0].read_bytes()[:-9])
    files[1].write_bytes(b"")
    results = project.run()
    assert results.record["units"]["computed"] == 2
    project.assert_undisturbed(results)


def test_two_runs_share_a_cache(project):
    processes = {name: project.start(out=name) for name in "ab"}
    for name, process in processes.items():
        process.communicate(timeout=400)
        project.assert_undisturbed(harness.Results.open(project.folder / name))


def assert_only_the_hang_failed(results):
    failed = results.summary[results.summary["status"] == "failed"]
    assert failed[["attack", "eps"]].to_numpy().tolist() == [["faulty", 0.02], ["worst-case", 0.02]]
    assert "time limit" in failed["reason"].iloc[0]


def test_a_hanging_attack_is_stopped(project):
    project.plant("hang")
    assert_only_the_hang_failed(project.run(overrides={"time_limit": 2}))
    project.assert_undisturbed(project.run())


def test_local_workers_listen_on_loopback_and_survive_a_loss(project):
    project.plant("SIGKILL")
    process, addresses = project.start("--workers", "2"), set()
    family = psutil.Process(process.pid)
    while process.poll() is None:
        try:
            for member in (family, *family.children(recursive=True)):
                listening = [each for each in member.net_connections() if each.status == "LISTEN"]
                addresses |= {each.laddr.ip for each in listening}
        except psutil.Error:
            pass
        time.sleep(0.3)
    assert addresses == {"127.0.0.1"}
    assert not list(project.folder.glob("*.fault"))
    project.assert_undisturbed(harness.Results.open(project.folder / "out"))


def test_an_existing_cluster_that_cannot_see_the_project(project, tmp_path):
    file, elsewhere = tmp_path / "scheduler.json", tmp_path / "elsewhere"
    elsewhere.mkdir()
    loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with ExitStack() as running:
        for words in (("scheduler", "--port", "0"), ("worker", "--nthreads", "2")):
            process = subprocess.Popen(
                [
                    Path(sys.executable).with_name("dask"),
                    *words,
                    *loopback,
                    "--scheduler-file",
                    file,
                ],
                cwd=elsewhere,
                env=os.environ | {"HARNESS_CACHE": str(elsewhere)},
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            running.callback(process.wait)
            running.callback(os.killpg, process.pid, signal.SIGKILL)
        for _ in range(600):
            if file.exists() and file.read_text().endswith("}"):
                break
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        project.plant("hang")
        assert_only_the_hang_failed(project.run(scheduler=address, overrides={"time_limit": 5}))
        project.assert_undisturbed(project.run(scheduler=address))
    assert not list(elsewhere.rglob("*.safetensors"))


def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    base = "models: {m: {use: mlp}}\nthreats: {t: {norm: linf, eps: 0.1}}\n"
    digits, ten = "data: digits\n" + base, list(range(1, 11))
    lists = "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))
    merges = "".join(
        f"a{n + 1}: &a{n + 1} {{<<: [{', '.join([f'*a{n}'] * 9)}]}}\n" for n in range(12)
    )
    (tmp_path / "huge" / "0").mkdir(parents=True)
    Image.new("1", (10_000, 9_000)).save(tmp_path / "huge" / "0" / "a.png")
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x_test.npy", bytes(1000))
        archive.filelist[0].file_size = 2**36
    cases = {
        "512 KiB": "# " + "x" * 2**20,
        "nested 30 deep": "a: " + "[" * 3000 + "]" * 3000,
        "aliases expanded": "a0: &a0 [x]\n" + lists,
        "100,000 values": "a0: &a0 {x: 1}\n" + merges,
        "1,000 combinations": digits
        + f"attacks: {{pgd: {{grid: {dict.fromkeys('abcdefghi', ten)}}}}}",
        "1,000 budgets": digits.replace("0.1", "{from: 0, to: 1, step: 1e-12}"),
        "80,000,000 pixels": "data: {use: folder, path: huge}\n" + base,
        "would unpack to": "data: {use: npz, path: bomb.npz}\n" + base,
    }
    for place, text in enumerate(cases.values()):
        (tmp_path / f"{place}.yaml").write_text(text)
    program = f"""
import resource, harness.runner
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
for place in range({len(cases)}):
    try:
        harness.check(f"{{place}}.yaml", device="cpu")
    except harness.InputError as error:
        print(error)
"""
    said = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    for words, line in zip(cases, said.splitlines(), strict=True):
        assert words in line
