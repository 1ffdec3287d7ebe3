"""Plugins from outside: generated, installed, broken, and checked by the test kit."""

import json
import os
import random
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch

import harness
import warm
from harness.authoring.contract import Contract
from harness.authoring.pytest_plugin import CHECKS
from harness.authoring.scaffolding import new_plugin
from harness.components.hookspecs import Hooks
from harness.components.registry import Registry
from toys import plugin, row, suite

ROOT = Path(__file__).parents[2]


def python(*words, cwd, path=None):
    environment = os.environ | ({"PYTHONPATH": str(path)} if path else {})
    command = [sys.executable, *map(str, words)]
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(*sources, into):
    quickly = "--no-deps", "--no-build-isolation", "--no-index", "--no-compile"
    python("-m", "pip", "install", *quickly, "--target", into, *sources, cwd=into.parent)


def test_a_new_plugin_and_the_example_install_pass_their_tests_and_run(tmp_path):
    new, example, site = (
        tmp_path / "my-attack",
        ROOT / "examples/harness-foolbox",
        tmp_path / "site",
    )
    new_plugin(new)
    install(new, example, into=site)
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    said = warm.output_of("-m", "pytest", "-p", "no:cacheprovider", new, example, **there)
    assert f"{3 * len(CHECKS)} passed" in said
    for project in (new, example):
        warm.output_of("-m", "harness", "run", project / "suite.yaml", **there)

    mine = pd.read_csv(tmp_path / "reports/my-attack/summary.csv").groupby("attack")["success_rate"]
    assert mine.max()["mine"] > 0.8 * mine.max()["pgd"] > 0
    out = tmp_path / "reports/foolbox"
    headline = pd.DataFrame(json.loads((out / "headline.json").read_text()))
    assert headline.query("model == 'templates'")["robust_accuracy"].tolist() == [1, 0, 1, 0]
    proved = pd.read_csv(out / "summary.csv").query("model == 'templates' and threat == 'l2'")
    assert proved["certified_accuracy"].max() > 0.5 and proved["certified_accuracy"].min() == 0
    assert "manhattan" in set(pd.read_csv(out / "susceptibility.csv")["measure"])
    assert "Clean margins" in (out / "report.html").read_text()
    hooks = [name for name in vars(Hooks) if name.startswith("harness_")]
    source = (site / "harness_foolbox/__init__.py").read_text()
    assert all(f"def {hook}(" in source for hook in hooks)


def test_the_wheel_runs_the_quickstart_outside_the_checkout_with_no_extra(tmp_path):
    site = tmp_path / "site"
    python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist", cwd=ROOT)
    install(*(tmp_path / "dist").glob("*.whl"), into=site)
    extras = [
        "torchattacks",
        "pyautoattack",
        "distributed",
        "foolbox",
        "timm",
        "transformers",
        "onnxruntime",
    ]
    program = f"""
import sys
sys.path = [each for each in sys.path if each not in {[str(ROOT), str(ROOT / "plugins")]}]
sys.modules.update(dict.fromkeys({extras}))
from harness.cli import app
app(["new", "plugin", "from-the-wheel"], standalone_mode=False)
app(["run", "quickstart", "--set", "data.samples=100", "--set", "threats.linf.eps=0.15"])
"""
    assert "report.html" in python("-c", program, cwd=tmp_path, path=site)
    results = harness.Results.open(tmp_path / "reports/quickstart")
    assert results.headline["clean_accuracy"].min() > 0.95
    assert set(results.findings["code"]) <= {"lost-in-8-bits"}
    assert (tmp_path / "from-the-wheel/suite.yaml").exists()


@pytest.mark.skipif(
    not ((ROOT / ".git").exists() and shutil.which("git")), reason="run it in a clone, with git"
)
def test_it_installs_from_a_git_url(tmp_path):
    install(f"git+{ROOT.as_uri()}", into=tmp_path / "site")
    program = (
        "from harness.components import shipped; print(shipped.shipped_suites()['quickstart'])"
    )
    assert str(tmp_path) in python("-c", program, cwd=tmp_path, path=tmp_path / "site")


class TestBrokenPlugins:
    @pytest.mark.parametrize(
        ("body", "words"),
        [
            ("raise SystemExit(0)", "importing .*mine.py failed"),
            ("def harness_models(): ...", "hookimpl"),
            ("@hookimpl\ndef harness_models(): return {'own': 3}", "mine.py.*function or class"),
            ("@hookimpl\ndef harness_models(): return {'own': lambda d: 1 / 0}", "mine.py.*Zero"),
            ("@hookimpl\ndef harness_models(): return {'own': lambda d: 1}", "Module.*mine.py"),
        ],
    )
    def test_a_faulty_file_is_named(self, tmp_path, body, words):
        (tmp_path / "mine.py").write_text(f"from harness import hookimpl\n{body}")
        with pytest.raises(harness.InputError, match=words):
            harness.check(suite(plugins=[tmp_path / "mine.py"]) | {"models": ["own"]})

    def test_one_that_fails_on_import_stops_only_its_own_suites(self, run, tmp_path, monkeypatch):
        (tmp_path / "bad-1.dist-info").mkdir()
        (tmp_path / "bad-1.dist-info/METADATA").write_text("Name: bad\nVersion: 1\n")
        (tmp_path / "bad-1.dist-info/entry_points.txt").write_text("[harness]\nbad = bad_plugin\n")
        (tmp_path / "bad_plugin.py").write_text("import nowhere_to_be_found")
        monkeypatch.syspath_prepend(tmp_path)
        assert run(suite()).exit_status == 0
        with pytest.raises(harness.InputError, match=r"plugin 'bad' failed.*nowhere_to_be_found"):
            run(suite(["its-attack"]))

    def test_a_repeated_name_stops_only_the_suites_that_use_it(self, run):
        twin = plugin(fgsm=lambda task: task.images)
        assert row(run(suite(["pgd"]), plugins=twin)).status == "ok"
        with pytest.raises(harness.InputError, match=r"plugins 'attacks' and .* both offer"):
            run(suite(["fgsm"]), plugins=twin)

    def test_a_hook_that_returns_the_wrong_thing_is_named(self):
        class Listing:
            @harness.hookimpl
            def harness_attacks(self):
                return ["mine"]

        with pytest.raises(harness.InputError, match=r"harness_attacks.*list"):
            Registry([Listing()])

    def test_a_broken_section_does_not_stop_a_run(self, tmp_path):
        class Sections:
            @harness.hookimpl
            def harness_sections(self):
                return {"oops": lambda results: 1 / 0}

        results = harness.run(suite(), out=tmp_path, plugins=[Sections()], progress=False)
        assert "ZeroDivisionError" in (results.folder / "report.html").read_text()


def honest(task):
    loss = partial(harness.margin, targeted=task.targeted)
    _, gradient = task.steering().gradient(task.images, loss, task.goals)
    return (task.images + task.eps * task.norm.steepest(gradient)).clamp(0, 1)


def in_place(task):
    return task.images.copy_(honest(task))


def unseeded(task):
    return torch.lerp(honest(task), task.images, random.SystemRandom().random() / 10)


@pytest.mark.parametrize(
    ("attack", "failing"),
    [
        (honest, set()),
        (lambda task: honest(task) + 0.2, set(CHECKS) - {"inputs_untouched"}),
        (in_place, {"inputs_untouched"}),
        (unseeded, {"same_seed"}),
        (lambda task: honest(replace(task, targets=None)), {"targeted"}),
        (lambda task: honest(task).squeeze(), {"batch_of_one"}),
    ],
)
def test_the_kit_catches_each_fault(attack, failing):
    failed = set()
    for check in CHECKS:
        try:
            getattr(Contract(attack, {}), check)()
        except AssertionError:
            failed.add(check)
    assert failed == failing
