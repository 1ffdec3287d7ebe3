"""Kills and races at every step of replacing a run. The runs are made up, and tell their names."""

import itertools
import json
import os
import signal
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pandas as pd
import psutil
import pytest

import harness
import warm
from harness.reporting import rendering, results, stored_images, swapping
from harness.reporting.publishing import publish, staging
from harness.reporting.writing import write_record, write_results
from toys import suite

CHANGES_TO_THE_DISK = {"os.rename", "os.mkdir", "os.rmdir", "os.remove"}
MINE = {"notes.txt": "my notes", "2.txt": "in the way", "stored/mine.txt": "among the run's"}


@contextmanager
def staged(folder, number, failed=False, trials=2, pixels=4):
    record = {
        "format_version": results.FORMAT_VERSION,
        "number": number,
        "failures": ["a failure"] * failed,
        "suite": {"reports": {}},
        "shown_suite": {},
        "filled_in": {},
        "trials": [
            {"model": "m", "threat": "t", "attack": "a", "eps": eps, "failure": None}
            for eps in range(trials)
        ],
    }
    table = pd.DataFrame({"certified_accuracy": [0.0], "number": [number]})
    tables = dict.fromkeys(("summary", "samples"), table)
    images = np.full((1, 1, 1, pixels), number, np.float32)
    run = harness.Results(record, tables, lambda name: images, folder)
    with staging(folder) as scratch:
        write_results(run, scratch)
        for name in ("report.html", f"{number}.txt"):
            (scratch / name).write_text(str(number))
        write_record(run, scratch)
        yield scratch


def put(folder, number, **options):
    with staged(folder, number, **options) as scratch:
        return publish(scratch, folder)


def number_of(run):
    arrays = [run.clean_images(), *map(run.adversarial_images, run.trials)]
    (number,) = {
        run.record["number"],
        *(table["number"].item() for table in run.tables.values()),
        *(each.mean() for each in arrays),
    }
    return number


def numbers_in_view(folder):
    files = [folder / name for name in ("report.html", "summary.csv", "samples.csv")]
    numbers = {int(each.read_text().split(",")[-1]) for each in files if each.exists()}
    return numbers | {np.load(each).mean() for each in folder.glob("stored/*.npy")}


def assert_whole(folder, number):
    run = harness.Results.open(folder)
    assert {number_of(run)} == numbers_in_view(folder) == {number}
    assert all((folder / name).is_file() for name in run.record["files"])


def with_users_files(folder):
    put(folder, 1)
    for name, text in MINE.items():
        (folder / name).write_text(text)
    return folder


def assert_nothing_lost(folder):
    assert set(MINE.values()) <= {each.read_text() for each in folder.rglob("*.txt")}


def swap_until(step, scratch, folder):
    steps = itertools.count()

    def kill(event, _):
        if event in CHANGES_TO_THE_DISK and next(steps) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill)
    swapping.swap_in(scratch, folder)
    os._exit(0)


def is_killed_at(step, scratch, folder):
    """Swaps in a process of its own, which is killed just before that change to the disk."""
    process = warm.FORKS.Process(target=swap_until, args=(step, scratch, folder))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return bool(process.exitcode)


def killed_swaps(tmp_path, failed):
    for step in itertools.count():
        folder = with_users_files(tmp_path / str(step))
        with staged(folder, 2, failed) as scratch:
            if not is_killed_at(step, scratch, folder):
                return
        yield folder


@pytest.mark.parametrize("failed", [False, True])
def test_a_kill_at_any_step_leaves_one_whole_run(tmp_path, monkeypatch, failed):
    found = []
    for folder in killed_swaps(tmp_path, failed):
        assert len(numbers_in_view(folder)) <= 1
        with monkeypatch.context() as patch:  # As for one who may not write there.
            patch.setattr(results, "finish_abandoned_swap", lambda folder: None)
            found.append(number_of(harness.Results.open(folder)))
        assert_whole(folder, found[-1])
        assert (folder / "1.txt").exists() == (found[-1] == 1)
        if failed and found[-1] == 2:
            assert_whole(folder / "previous", 1)
        assert_nothing_lost(folder)
    assert found == [1] + [2] * (len(found) - 1) and len(found) > 30


def test_the_next_run_clears_up_after_a_kill(tmp_path):
    for folder in killed_swaps(tmp_path, failed=False):
        put(folder, 3)
        assert_whole(folder, 3)
        assert not (folder / "1.txt").exists() and not list(folder.glob(".harness-*"))
        assert len(list(folder.glob("replaced-*/*"))) <= 1
        assert_nothing_lost(folder)


@contextmanager
def before_call(module, name, step, action):
    """Yields a list, which is empty if there were not that many calls on this thread."""
    usual, steps, done = getattr(module, name), itertools.count(), []
    thread = threading.current_thread()

    def hooked(*arguments):
        if threading.current_thread() is thread and next(steps) == step:
            done.append(action())
        return usual(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, hooked)
        yield done


def test_a_second_run_and_a_reader_arrive_at_any_step(tmp_path):
    for step in itertools.count():
        folder = with_users_files(tmp_path / str(step))
        with staged(folder, 3) as scratch:
            rival = threading.Thread(target=swapping.swap_in, args=(scratch, folder))

            def arrive(rival=rival, folder=folder):
                rival.start()
                rival.join(0.03)
                return rival.is_alive(), number_of(harness.Results.open(folder))

            with before_call(swapping, "_rename", step, arrive) as seen:
                own = put(folder, 2)
            if not seen:
                break
            rival.join()
        assert seen == [(True, 2 if step else 1)] and number_of(own) == 2
        assert_whole(folder, 3)
        assert_nothing_lost(folder)
    assert step > 15


def test_a_run_arrives_at_any_step_of_reading(tmp_path):
    for step in range(6):
        put(tmp_path, 1)
        with before_call(results, "open_in_run", step, lambda: put(tmp_path, 2, trials=1)) as done:
            assert number_of(harness.Results.open(tmp_path)) == 2 and done


def write_page(run, reports, registry, folder):
    for name in ("report.html", "notes.txt", "extra/page.txt"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(str(number_of(run)))


def test_a_report_belongs_to_the_run_that_it_is_put_in(tmp_path, monkeypatch):
    folder = with_users_files(tmp_path)
    monkeypatch.setattr(rendering, "render", write_page)
    with before_call(rendering, "add_to_run", 0, lambda: put(folder, 2)):
        assert [each.read_text() for each in harness.report(folder)] == ["2"] * 3
    assert "extra/page.txt" in json.loads((folder / "run.json").read_text())["files"]
    put(folder, 3)
    assert not (folder / "extra").exists()
    assert_nothing_lost(folder)


def test_things_of_another_kind_in_the_way_are_kept(tmp_path):
    (tmp_path / "summary.csv").mkdir()
    for name in ("summary.csv/mine", "stored", "run.json"):
        (tmp_path / name).write_text("mine")
    put(tmp_path, 1)
    assert_whole(tmp_path, 1)
    kept = [each.read_text() for each in tmp_path.glob("replaced-*/**/*") if each.is_file()]
    assert kept == ["mine"] * 3


@pytest.mark.parametrize(("pixels", "has_room"), [(4, True), (8192, True), (8192, False)])
def test_results_keep_their_images_and_hold_none_of_the_files(
    tmp_path, monkeypatch, pixels, has_room
):
    folder, process = tmp_path / "out", psutil.Process()
    if not has_room:
        monkeypatch.setattr(stored_images.tempfile, "tempdir", str(tmp_path / "missing"))
    put(folder, 1, trials=200, pixels=pixels)
    descriptors = process.num_fds()
    first = harness.Results.open(folder)
    arrays = list(map(first.adversarial_images, first.trials))
    assert process.num_fds() <= descriptors + 1
    assert str(folder) not in str([process.open_files(), process.memory_maps()])
    put(folder, 2)
    assert number_of(first) == 1 and not arrays[0].flags.writeable


def test_damaged_images_spoil_nothing_else(tmp_path):
    put(tmp_path, 1)
    (tmp_path / "stored/clean.npy").write_bytes((tmp_path / "stored/clean.npy").read_bytes()[:-3])
    run = harness.Results.open(tmp_path)
    assert run.adversarial_images(run.trials[1]).mean() == 1
    with pytest.raises(harness.InputError, match="images cannot be read"):
        run.clean_images()


def test_real_runs_report_and_diff_after_a_kill(run, tmp_path):
    first = run(suite(["fgsm"], eps=0.02))
    later = run(suite(["fgsm"], eps=[0.01, 0.02]), out=tmp_path / "later")
    assert is_killed_at(12, later.folder, first.folder)
    assert not (first.folder / "run.json").exists()
    assert harness.report(first.folder)[0].is_file()
    assert harness.diff(first, first.folder).exit_status == 0
    assert harness.Results.open(first.folder).trials == later.trials
    change = first.adversarial_images(first.trials[0]) - first.clean_images()
    assert abs(change).max() == pytest.approx(0.02, abs=1e-6)
