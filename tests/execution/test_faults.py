"""Faults in real processes. Afterwards the tables must be those of an undisturbed run."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import harness
from faulty_project import assert_only_one_unit_failed, small_disk
from toys import labelled


@pytest.mark.parametrize(("fault", "status"), [("SIGINT", 130), ("SIGKILL", -signal.SIGKILL)])
def test_a_stopped_run_repeats_only_the_unit_in_flight(project, fault, status):
    project.plant(fault)
    process = project.start(cold=fault == "SIGINT")
    assert "Traceback" not in process.communicate(timeout=400)[1]
    assert process.returncode == status
    results = project.run()
    # The first chunk is whole; the second has its clean pass, pgd, fgsm and one faulty budget.
    assert results.record["units"]["cached"] == 10 + 8
    project.assert_undisturbed(results)


LEARNER = """
import os, signal
from pathlib import Path
from neighbour import Net

class Learner(Net):
    def forward(self, images):
        folder = Path(os.environ["FAULTS"])
        if self.training:
            with open(folder / "steps", "a") as steps:
                steps.write(".")
            if (folder / "training.kill").exists() and (folder / "steps").stat().st_size == 25:
                os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(images)
"""
# Four epochs of ten steps.
TRAINED = "models.m={use: python, factory: 'learner.py:Learner', train: {epochs: 4}}"


@pytest.fixture
def training_steps(project):
    (project.folder / "learner.py").write_text(LEARNER)
    images, labels = labelled(300)
    np.savez(
        project.folder / "data.npz", x_test=images, y_test=labels, x_train=images, y_train=labels
    )
    return lambda: len((project.folder / "steps").read_text())


def test_killed_training_goes_on_from_its_last_epoch(project, training_steps, monkeypatch):
    (project.folder / "training.kill").touch()
    assert project.start("--set", TRAINED).wait(timeout=400) == -signal.SIGKILL
    monkeypatch.chdir(project.folder)  # The file that the model names counts, as seen from here.
    resumed = project.run(overrides=[TRAINED])
    assert training_steps() == 25 + 20
    monkeypatch.setenv("HARNESS_CACHE", str(project.cache / "other"))
    assert project.run(overrides=[TRAINED]).samples.equals(resumed.samples)


def test_a_full_disk_then_damaged_files(project):
    process = project.start(preexec_fn=small_disk)
    assert "File too large" in process.communicate(timeout=400)[1]
    assert process.returncode == 3
    assert not list(project.cache.rglob("*.partial"))
    project.assert_undisturbed(project.run())
    # With every unit cached, it is the output that does not fit. The earlier one must stand.
    assert project.start(preexec_fn=small_disk).wait(timeout=400) == 3
    project.assert_undisturbed(harness.Results.open(project.folder / "out"))
    # The largest are attacks. Some small ones, such as the set-up check, are no units.
    files = sorted(project.stored, key=lambda file: -file.stat().st_size)
    files[0].write_bytes(files[0].read_bytes()[:-9])
    files[1].write_bytes(b"")
    content = files[2].read_bytes()
    header = 8 + int.from_bytes(content[:8], "little")
    files[2].write_bytes(content[:header].ljust(len(content), b"\0"))
    results = project.run()
    assert results.record["units"]["computed"] == 3
    project.assert_undisturbed(results)


def test_two_runs_share_a_cache_and_train_a_model_once(project, training_steps, monkeypatch):
    for process in [project.start("--set", TRAINED, out=name) for name in "ab"]:
        process.communicate(timeout=400)
    assert training_steps() == 40
    monkeypatch.setenv("HARNESS_CACHE", str(project.cache / "other"))
    project.undisturbed = project.run(overrides=[TRAINED])
    for name in "ab":
        project.assert_undisturbed(harness.Results.open(project.folder / name))


def test_a_looping_attack_is_stopped_off_the_main_thread(project):
    project.plant("loop")
    with ThreadPoolExecutor() as pool:
        results = pool.submit(project.run, overrides={"time_limit": 2}).result()
    assert_only_one_unit_failed(results, "time limit")


def test_a_hanging_attack_is_stopped(project):
    project.plant("hang")
    assert_only_one_unit_failed(project.run(overrides={"time_limit": 2}), "time limit")
    project.assert_undisturbed(project.run())
