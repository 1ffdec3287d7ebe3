"""Real Dask processes on loopback. Their tables must be those of one undisturbed process."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import distributed
import numpy as np
import pandas as pd
import psutil
import pytest
import torch

import harness
from faulty_project import assert_only_one_unit_failed, wait_until
from harness.execution.identity import Identity
from harness.execution.worker import identify
from harness.planning.units import AttackUnit
from toys import linear, suite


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
    assert not project.planted
    project.assert_undisturbed(harness.Results.open(project.folder / "out"))


@pytest.mark.parametrize(
    ("stop", "number", "status"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGKILL, -signal.SIGKILL)],
    ids=["Ctrl-C", "kill -9"],
)
def test_a_stopped_run_takes_its_workers_with_it(project, stop, number, status):
    project.plant("hang")
    process = project.start("--workers", "2", cold=number == signal.SIGINT)
    # Only what is behind the hanging attack on its worker is still to come.
    wait_until(lambda: not project.planted and len(project.stored) >= project.attack_units - 2)
    family, stored = psutil.Process(process.pid).children(recursive=True), len(project.stored)
    stop(process.pid, number)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == status
    wait_until(lambda: not any(map(is_alive, family)), 30)
    results = project.run()
    assert results.record["units"]["cached"] >= stored - 2  # Two files are about the model.
    project.assert_undisturbed(results)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_an_attack_that_kills_every_worker_fails_alone(project, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    project.plant("deadly")
    process = project.start("--workers", "2")
    process.communicate(timeout=400)
    assert process.returncode == 3
    assert_only_one_unit_failed(harness.Results.open(project.folder / "out"), "died")
    (project.folder / "deadly.fault").unlink()
    project.assert_undisturbed(project.run())


def test_workers_get_a_model_once_and_give_the_tables_of_one_process(run, tmp_path, monkeypatch):
    (tmp_path / "net.py").write_text(COUNTED_NET)
    written = {
        "data": {"use": "digits", "samples": 300},
        "models": {"m": {"use": "python", "factory": f"{tmp_path}/net.py:Net", "train": {}}},
        "threats": {
            "t": {"norm": "l2", "eps": [0.5, 1], "target": "next"},
            "pose": {"use": "spatial", "eps": 20, "shift": 0.5},
        },
        "attacks": {"strongest": None, "min-l2": {"steps": 10}, "lots": {"steps": 20}},
    }
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        alone = run(written)
        monkeypatch.delattr(AttackUnit, "outcomes")  # So that no attack can run here.
        spread = run(written, workers=2, fresh=True)
    finally:
        torch.set_num_threads(threads)
    assert spread.exit_status == 0
    pd.testing.assert_frame_equal(spread.samples, alone.samples, check_exact=True)
    assert len(alone["parameters"]) and spread["parameters"].equals(alone["parameters"])
    assert spread.record["units"]["computed"] == alone.record["units"]["computed"]
    arrivals = (tmp_path / "arrivals").read_text().split()
    assert len(arrivals) == len(set(arrivals) - {str(os.getpid())}) == 2


COUNTED_NET = """
import os
from pathlib import Path
from torch import nn

def arrived(log):
    with open(log, "a") as file:
        print(os.getpid(), file=file)
    return Stamp(log)

class Stamp:
    def __init__(self, log):
        self.log = log
    def __reduce__(self):
        return arrived, (self.log,)
    def __deepcopy__(self, memo):
        return self

class Net(nn.Sequential):
    def __init__(self):
        layers = nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 128, 3)
        super().__init__(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(2048, 10))
        self.stamp = Stamp(str(Path(__file__).with_name("arrivals")))
"""


# A stuck worker gives up sooner than in use.
IMPATIENT = "from harness.execution import worker; worker.GRACE_SECONDS = 2"


@contextmanager
def started_cluster(folder):
    """A scheduler and a worker that cannot see the project: the address, and the scheduler."""
    file, elsewhere = folder / "scheduler.json", folder / "elsewhere"
    elsewhere.mkdir()
    loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with ExitStack() as running:

        def start(*words):
            process = subprocess.Popen(
                [Path(sys.executable).with_name("dask"), *words, "--scheduler-file", file],
                cwd=elsewhere,
                env=os.environ
                | {"HARNESS_CACHE": str(elsewhere), "FAULTS": str(folder / "faults")},
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            running.callback(process.wait)
            running.callback(os.killpg, process.pid, signal.SIGKILL)
            return process

        scheduler = start("scheduler", "--port", "0", *loopback)
        start("worker", "--nthreads", "2", "--preload", IMPATIENT, *loopback)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"], scheduler
    assert not list(elsewhere.rglob("*.safetensors"))


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    """Gives the same cluster and its folder, until a test has killed the scheduler."""
    folder = address = scheduler = None

    def running_one():
        nonlocal folder, address, scheduler
        if not scheduler or scheduler.poll() is not None:
            folder = tmp_path_factory.mktemp("cluster")
            address, scheduler = clusters.enter_context(started_cluster(folder))
        return folder, address, scheduler

    with ExitStack() as clusters:
        yield running_one


@pytest.fixture
def cluster(project, shared_cluster, monkeypatch):
    folder, address, scheduler = shared_cluster()
    (folder / "faults").symlink_to(project.folder)
    monkeypatch.setenv("FAULTS", str(folder / "faults"))  # As the worker has it, for the cache.
    yield address, scheduler
    (folder / "faults").unlink()


def on_worker(address, function):
    with distributed.Client(address, set_as_default=False) as client:
        (answer,) = client.run(function).values()
    return answer


def test_workers_may_have_another_build_but_not_another_release(project, cluster):
    address, _ = cluster
    release = torch.__version__.partition("+")[0]
    with distributed.Client(address, set_as_default=False) as client, ExitStack() as undo:
        client.submit(identify, "cpu").result()  # Torch reads its version as it is imported.

        def give_workers(name, version):
            client.run(exec, f"import {name}; {name}.__version__ = '{version}'")

        for library in (torch, np):
            undo.callback(give_workers, library.__name__, library.__version__)
        give_workers("torch", f"{release}+other")
        results = project.run(scheduler=address)
        project.assert_undisturbed(results)
        assert f"(torch {release}+other)" in results.record["hardware"]["attack_device"]
        assert project.run(scheduler=address).record["units"]["computed"] == 0
        give_workers("torch", torch.__version__)
        assert project.run(scheduler=address).record["units"]["computed"] >= 18
        assert project.run().record["units"]["computed"] == 0
        give_workers("numpy", "1.25.2")
        with pytest.raises(harness.InputError, match=f"numpy 1.25.2 where .* {np.__version__}"):
            project.run(scheduler=address)


def test_a_hang_ends_its_worker_only_if_nothing_else_stops_it(project, cluster):
    address, _ = cluster
    assert harness.check(project.folder / "suite.yaml", scheduler=address).cached == 0
    first = on_worker(address, os.getpid)
    for fault in ("loop", "hang"):
        assert on_worker(address, os.getpid) == first
        project.plant(fault)
        results = project.run(scheduler=address, overrides={"time_limit": 3})
        assert_only_one_unit_failed(results, "time limit")
    project.assert_undisturbed(project.run(scheduler=address))
    assert on_worker(address, os.getpid) != first


@pytest.mark.parametrize("fault", ["loop", "hang"])
def test_a_killed_run_leaves_nothing_in_the_way_of_the_next(project, cluster, fault):
    def supplies(dask_worker):
        return [name for name in dask_worker.plugins if name.startswith("harness")]

    address, _ = cluster
    project.plant(fault)
    process = project.start("--scheduler", address)
    wait_until(lambda: not project.planted)
    process.kill()
    process.communicate()
    assert on_worker(address, supplies)
    project.assert_undisturbed(project.run(scheduler=address))
    assert not on_worker(address, supplies)


def test_a_model_that_cannot_be_sent_is_attacked_here(run, caplog):
    model = linear()
    model.lock = threading.Lock()
    alone, spread = (run(suite(model=model), workers=count, fresh=True) for count in (1, 2))
    assert spread.exit_status == 0 and spread.samples.equals(alone.samples)
    assert "'m' cannot be sent" in caplog.text


def test_a_model_under_a_global_hook_is_attacked_here(run, caplog):
    def negated(module, inputs, output):
        return -output if isinstance(module, torch.nn.Flatten) else None

    with torch.nn.modules.module.register_module_forward_hook(negated):
        hooked = suite(eps=0.05)
        alone, spread = (run(hooked, workers=count, fresh=True) for count in (1, 2))
    assert spread.exit_status == 0 and spread.samples.equals(alone.samples)
    assert "attacks run here" in caplog.text


SLOW = """
import time
import harness

def slow(task):
    time.sleep(1)
    return task.images

@harness.hookimpl
def harness_attacks():
    return {"slow": slow}
"""


def test_an_adaptive_cluster_grows_from_no_workers(run, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW)
    budgets = [step / 100 for step in range(1, 11)]
    written = suite(["slow"], eps=budgets, plugins=[str(tmp_path / "slow.py")])
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    # Workers of several threads, which Dask believes can run as many jobs at once.
    with distributed.LocalCluster(0, threads_per_worker=4, processes=False, **loopback) as cluster:
        cluster.adapt(minimum=0, maximum=3, interval="100ms", target_duration="2s")
        sizes, watching = [], threading.Event()

        def watch():
            while not watching.wait(0.05):
                workers = list(cluster.scheduler.workers.values())
                sizes.append([len(each.processing) for each in workers])

        threading.Thread(target=watch, daemon=True).start()
        threads = torch.get_num_threads()
        try:
            results = run(written, scheduler=cluster.scheduler_address)
            wait_until(lambda: not (cluster.scheduler.tasks or cluster.scheduler.workers), 30)
        finally:
            watching.set()
            torch.set_num_threads(threads)
    assert results.exit_status == 0
    assert [1, 1, 1] in sizes
    assert max(count for each in sizes for count in each) == 1


def test_a_lost_scheduler_ends_the_run(project, cluster):
    address, scheduler = cluster
    project.plant("hang")
    process = project.start("--scheduler", address)
    wait_until(lambda: not project.planted)
    os.kill(scheduler.pid, signal.SIGKILL)
    said = process.communicate(timeout=90)[1]
    assert process.returncode == 3
    assert "the scheduler is gone" in said and "Traceback" not in said
    project.assert_undisturbed(project.run())


def test_what_tells_workers_apart():
    main = Identity("cpu", "code", {"torch": "2.6.0+cpu", "numpy": "2.0.0", "timm": "1.0.3"})
    without_timm = Identity("H100", "code", {"torch": "2.6.0+cu124", "numpy": "2.0.0"})
    assert without_timm.conflicts(main) == []
    assert without_timm.label(main) == "H100 (torch 2.6.0+cu124)"
    other_timm = main._replace(versions=main.versions | {"timm": "1.0.9"})
    assert (other_timm.conflicts(main), other_timm.label(main)) == ([], "cpu (timm 1.0.9)")
    assert main._replace(code="edited").conflicts(main) == [
        "other code of adversarial-harness than the run"
    ]
