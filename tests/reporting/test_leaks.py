"""No output holds a secret, and no report or export a folder outside the suite's own."""

import base64
import io
import json
import logging
import re
import shutil
import traceback
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

import harness
import toys
from harness.cli import app
from harness.suite.privacy.folders import Folders
from harness.suite.privacy.secrets import Secrets

SECRETS = ("tok-5f3a9c1e77", "pw0rd", "from-the-environment")
CODE = """
import torch
import harness

def net(refuse=False, **args):
    from account import told

    told.update(args)
    if refuse:
        raise PermissionError(f"refused {args}")
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(36, 4))

def chatty(task, *, fail: bool = False):
    from account import told

    if fail and task.eps == 0.05:
        raise OSError(f"{__file__} could not sign in with {told}")
    task.notes["told"] = str(told)
    return task.images

def broken(results):
    raise OSError(f"no style in {__file__}")

@harness.hookimpl
def harness_attacks():
    return {"chatty": chatty}

@harness.hookimpl
def harness_sections():
    return {"broken": broken}
"""
SUITE = """\
seed: ${SEED}
plugins: [../Jo Private/code.py]
data: {use: npz, path: ROOT/project/images/data.npz}
models:
  m:
    use: python
    factory: ../Jo Private/code.py:net
    args: {token: tok-5f3a9c1e77, hub: "https://jo:pw0rd@hub.invalid/a", account: ${ACCOUNT}}
    grid: {weights: [ROOT/Jo Private/w.pt, ~/w.pt]}
threats:
  t: {norm: ${NORM}, eps: [${EPS}, 0.05, 0.01], target: ${TARGET}}
attacks: {fgsm: {}, chatty: {}, failing: {use: chatty, fail: true}}
analyses: [transfer]
expect:
  - {model: "m[weights=~/w.pt]", threat: t, eps: ${EPS}, clean_accuracy_at_least: ${FLOOR}}
reports:
  junit: {}
  npz: {}
  png: {most: ${SEED}}
  latex: {every_table: true}
  markdown: {every_table: true}
  figures: {formats: [${FORMAT}]}
"""
VARIABLES = {"SEED": "2", "NORM": "linf", "EPS": "0.1", "TARGET": "random", "FLOOR": "0.5"}
VARIABLES |= {"FORMAT": "svg", "ACCOUNT": "from-the-environment"}


def readable(path):
    """All the text that a file gives away, with its name."""
    if path.suffix == ".parquet":
        return pd.read_parquet(path).to_csv()
    if path.suffix == ".npz":
        return path.name + "".join(str(each) for each in np.load(path).values())
    content = path.read_bytes()
    embedded = map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", content))
    return f"{path.parent.name}/{path.name}" + b"".join([content, *embedded]).decode("latin-1")


def files_with(words, folder):
    texts = {each.name: readable(each) for each in folder.rglob("*") if each.is_file()}
    return {name for name, text in texts.items() if any(word in text for word in words)}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("users-name")
    for folder in ("project/images", "Jo Private", "jo-home"):
        (root / folder).mkdir(parents=True)
    images, labels = toys.labelled(12)
    np.savez(root / "project/images/data.npz", x_test=images, y_test=labels)
    for folder in ("Jo Private", "jo-home"):
        torch.save(toys.linear().state_dict(), root / folder / "w.pt")
    (root / "Jo Private/code.py").write_text(CODE)
    (root / "Jo Private/account.py").write_text("told = {}")
    (root / "project/suite.yaml").write_text(SUITE.replace("ROOT", str(root)))
    return root


def supply(patch, root):
    for name, value in (
        VARIABLES | {"HOME": root / "jo-home", "HARNESS_CACHE": root / "c"}
    ).items():
        patch.setenv(name, str(value))


@pytest.fixture(scope="module")
def printed(root):
    """What the run into `root/out` printed and logged."""
    logger, log = logging.getLogger("harness"), io.StringIO()
    with pytest.MonkeyPatch.context() as patch:
        supply(patch, root)
        patch.setattr(logger, "handlers", [logging.StreamHandler(log)])
        words = ["run", str(root / "project/suite.yaml"), "--out", str(root / "out"), "--debug"]
        result = CliRunner().invoke(app, words)
        logger.setLevel(logging.NOTSET)
    assert result.exit_code == 3, result.output
    return result.output + log.getvalue()


def test_no_secret_is_in_a_file_the_cache_or_the_terminal(root, printed):
    assert not files_with(SECRETS, root / "out") and not files_with(SECRETS, root / "c")
    assert "Traceback" in printed and not any(each in printed for each in SECRETS)
    assert "'token': '${HARNESS_TOKEN}'" in printed
    assert {"summary.csv", "junit.xml", "report.html"} < files_with(["${ACCOUNT}"], root / "out")


def test_only_the_records_suite_has_outside_folders(root, printed):
    private = ("users-name", "Private", "private", "jo-home", "~/w", "../Jo")
    assert files_with(private, root / "out") == {"run.json"}
    results = harness.Results.open(root / "out")
    assert not any(word in json.dumps(results.record | {"suite": None}) for word in private)
    assert results.record["suite"]["data"]["path"] == f"{root}/project/images/data.npz"
    assert "path: images/data.npz" in readable(root / "out/report.html")
    assert list(results.headline["model"].unique()) == ["m[weights=w.pt]", "m[weights=w.pt]#2"]
    assert "OSError: code.py could not sign in" in results.record["failures"][0]


def test_report_needs_no_variable(root, printed, tmp_path):
    folder = shutil.copytree(root / "out", tmp_path / "out")
    written = harness.report(folder)
    assert {each.suffix for each in written if each.parent.name == "figures"} == {".svg"}
    assert (folder / "junit.xml").read_bytes() == (root / "out/junit.xml").read_bytes()
    assert "seed: ${SEED}" in (folder / "report.html").read_text()


def test_the_record_repeats_the_run_once_its_secrets_are_supplied(root, printed, run, monkeypatch):
    first = harness.Results.open(root / "out")
    supply(monkeypatch, root)
    monkeypatch.chdir(root / "project")
    for name, value in {"TOKEN": SECRETS[0], "URL_USER": "jo", "URL_PASSWORD": "pw0rd"}.items():
        monkeypatch.setenv(f"HARNESS_{name}", value)
    again = run(first.record["suite"])
    assert again.record["units"]["computed"] == 0 and again.summary.equals(first.summary)
    assert again.record["suite"] == first.record["suite"]


def test_diff_pairs_runs_by_what_the_placeholders_stood_for(run, monkeypatch, tmp_path):
    monkeypatch.setenv("NORM", "linf")
    literal = run(toys.suite(["fgsm"]), out=tmp_path / "a")
    suite = toys.suite(["fgsm"], threat={"norm": "${NORM}"})
    assert len(harness.diff(literal, run(suite)).table) == 2
    monkeypatch.setenv("NORM", "l2")
    with pytest.raises(harness.InputError, match="share no robust figure"):
        harness.diff(tmp_path / "out", run(suite, out=tmp_path / "b"))


def test_an_error_and_its_causes_hold_no_secret(root, monkeypatch):
    supply(monkeypatch, root)
    with pytest.raises(harness.InputError, match=r"refused .*\$\{HARNESS_TOKEN\}") as caught:
        harness.check(root / "project/suite.yaml", overrides=["models.m.args.refuse=true"])
    assert not any(each in "".join(traceback.format_exception(caught.value)) for each in SECRETS)


def test_a_crash_holds_no_secret(monkeypatch):
    def crash(*arguments):
        raise KeyError(SECRETS[0])

    monkeypatch.setattr("harness.runner.forecast", crash)
    suite = toys.suite(["fgsm"])
    suite["models"]["m"] |= {"factory": lambda token: toys.linear(), "args": {"token": SECRETS[0]}}
    with pytest.raises(RuntimeError, match=r"KeyError: '\$\{HARNESS_TOKEN\}'") as caught:
        harness.check(suite)
    trace = "".join(traceback.format_exception(caught.value))
    assert "in crash" in trace and SECRETS[0] not in trace
    assert not logging.getLogger("harness").filters


def test_a_format_1_folder_is_shown_without_its_paths_and_secrets(tmp_path):
    stored = Path(__file__).with_name("stored_runs") / "format-1"
    folder = shutil.copytree(stored, tmp_path / "run")
    record = json.loads((folder / "run.json").read_text())
    record["suite"]["models"]["a"] |= {
        "factory": "/home/Jo Private/nets.py:Net",
        "weights": "C:\\Users\\Private\\w.pt",
        "args": {"token": SECRETS[0], "hub": "https://jo:pw0rd@hub.invalid"},
    }
    record["failures"] = [f"a: /home/Jo Private/lib/net.py refused {SECRETS[0]}"]
    (folder / "run.json").write_text(json.dumps(record))
    (page,) = harness.report(folder)
    assert not any(word in readable(page) for word in ("Private", *SECRETS))
    assert "a: net.py refused ${HARNESS_TOKEN}" in page.read_text()
    text = harness.diff(stored, folder).text
    assert "models.a.args" in text and not any(each in text for each in SECRETS)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("no /work/suite/sub/w.pt here", "no sub/w.pt here"),
        ("see /work/suite-2/w.pt.", "see w.pt."),
        ("Errno 2: '/data/Jo Doe/my w.pt'", "Errno 2: 'my w.pt'"),
        ("in /home/jo, ~/runs/a and ../../b/c.npz", "in …, … and c.npz"),
        ("at sub/../../other/c.npz", "at c.npz"),
        ('File "/opt/lib/net.py", line 3', 'File "net.py", line 3'),
        (r"C:\Users\jo\w.pt and \\host\share\w.pt", "w.pt and w.pt"),
        ("file:///home/jo/w.pt", "w.pt"),
        *((each, each) for each in ("8/255 and/or 1 / 2", "https://host/a/b", "timm/net.a1")),
        *((each, each) for each in ("${DATA}/a/w.pt", "</b></i>", "a '/' or '/255'")),
    ],
)
def test_paths_in_free_text(text, shown):
    assert Folders(Path("/work/suite"), {}).in_text(text) == shown


@pytest.mark.parametrize(
    ("secret", "text", "hidden"),
    [
        ("a", "a bad token 'a' at a layer", "a bad token '${TOKEN}' at a layer"),
        ("1", "1 of 12, token=1, 0.1", "1 of 12, token=${TOKEN}, 0.1"),
        ("test", "latest: test", "latest: ${TOKEN}"),
        ("p@ss word", "GET ?q=p%40ss%20word", "GET ?q=${TOKEN}"),
        ("Bearer abcd1234", "abcd1234 expired", "${TOKEN} expired"),
        ("0123456789abcdefghij", "found '0123456789abcde", "found '${TOKEN}"),
        ("other", "https://jo:pw@host?key=k", "https://***:***@host?key=***"),
    ],
)
def test_secrets_in_free_text(secret, text, hidden):
    secrets = Secrets()
    secrets.add("TOKEN", secret)
    assert secrets.hidden(text, echo=True) == hidden


def test_secrets_inside_texts_and_lists_and_paths_as_keys_stay_out(run, tmp_path):
    args = {
        "dsn": "host=db password=LEAK-a&b#c user=jo",
        "odbc": "Server=db;Pwd={LEAK b};Database=x",
        "quoted": "host=db password = 'c LEAK'",
        "command": "fetch --api-key LEAK-d -H 'Authorization: Basic LEAK-e' --token=LEAK-f",
        "argv": ["--token", "LEAK-g", "--password=LEAK-h", "Bearer LEAK-i-123"],
        "pairs": [["Authorization", "Bearer LEAK-j"], ["token", "LEAK-k"]],
        "header": ["X-Api-Key", "LEAK-l"],
        "variables": [{"name": "HUB_TOKEN", "value": "LEAK-m"}],
        "json": '{"token": "LEAK\\"LEAK", "hub": {"auth": ["jo", "LEAK-n"]}}',
        "yaml": "user: jo\npassword: o LEAK\n",
        "by_key": {"/home/Private/a/k": 1, "/home/Private/b/k": 2, "https://jo:LEAK@hub/": 3},
    }
    given, suite = [], toys.suite(["fgsm"])
    entry = {"factory": lambda **args: given.append(args) or toys.linear(), "args": args}
    suite["models"]["m"] |= entry
    results = run(suite, page=True)
    assert given == [args]
    assert not files_with(["LEAK"], tmp_path / "out")
    assert files_with(["Private"], tmp_path / "out") == {"run.json"}
    shown = results.record["shown_suite"]["models"]["m"]["args"]
    assert list(shown["by_key"].values()) == [1, 2, 3]
    assert shown["dsn"] == "host=db password=${HARNESS_PASSWORD} user=jo"


@pytest.mark.parametrize(
    "value",
    [
        "weights_key=model_ema key=3 auth=false",
        "runs/key=a/w.pt",
        "hub.auth:Net",
        "The first pass: a baseline",
        "m[lr=1,args.key=a]",
        ["pass", "fail"],
        ["--use-auth", "--fast", "--max-tokens", "512"],
        {"class_names": [["key", "latchkey"], ["lock", "padlock"]]},
    ],
)
def test_ordinary_settings_are_not_taken_for_secrets(value):
    assert Secrets().taken_out_of({"args": value}) == {"args": value}


def test_a_short_secret_changes_no_table(run, tmp_path):
    plain, suite = run(toys.suite(["fgsm"]), out=tmp_path / "plain"), toys.suite(["fgsm"])
    args = {"token": "m", "key": "ok", "secret": "fgsm", "password": "attack"}
    suite["models"]["m"] |= {"factory": lambda **args: toys.linear(), "args": args}
    for name, table in run(suite).tables.items():
        pair = (each.drop(columns="seconds", errors="ignore") for each in (table, plain[name]))
        pd.testing.assert_frame_equal(*pair)
