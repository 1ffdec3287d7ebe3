"""Values from the environment, and the suite that a run records."""

import json
from pathlib import Path

import jsonschema
import pytest

import harness
from harness.authoring.schema import suite_schema
from harness.components.registry import Registry
from harness.suite.reading import load_suite
from harness.suite.written import SuiteFile

SUITE = """\
data: {use: digits}
models:
  m: {use: python, factory: "torch.nn:Flatten", args: ARGS}
threats:
  t: {norm: linf, eps: 0.1}
attacks: [fgsm]
"""


@pytest.fixture
def load(tmp_path):
    def load_text(text, *overrides, args="{}"):
        (tmp_path / "suite.yaml").write_text(text.replace("ARGS", args))
        return loaded(tmp_path / "suite.yaml", *overrides)

    return load_text


def loaded(source, *overrides):
    suite = load_suite(SuiteFile(source, overrides), Registry())
    suite.file.stop_on_problems()
    return suite


def args_of(suite):
    return suite.models["m"].builder.options.args


@pytest.mark.parametrize(
    ("written", "variable", "value"),
    [
        ("width: ${V}", "64", 64),
        ("width: '${env:V}'", "1e-3", 0.001),
        ("width: ${oc.env:V}", "false", False),
        ("width: ${V}", "[1, 2]", [1, 2]),
        ("width: [${V}, 2]", "1", [1, 2]),
        ("width: ${V}", "007", "007"),
        ("width: ${V}", "a: #b ${W}", "a: #b ${W}"),
        ("width: v${V}-${V}", "2", "v2-2"),
        ("width: $${V} costs $5", "2", "${V} costs $5"),
        ("token: ${V}", "1234", "1234"),
        ("token: ${int:V}", "1234", 1234),
    ],
)
def test_a_variable_is_filled_in_and_stays_out_of_the_record(
    load, monkeypatch, written, variable, value
):
    monkeypatch.setenv("V", variable)
    suite = load(SUITE, args=f"{{{written}}}")
    assert list(args_of(suite).values()) == [value]
    record = suite.as_written()
    assert "V}" in json.dumps(record["models"])
    assert args_of(load(json.dumps(record))) == args_of(suite)


def test_variables_serve_everywhere(load, monkeypatch, tmp_path):
    (tmp_path / "w.pt").touch()
    (tmp_path / "base.yaml").write_text(SUITE.replace("ARGS", "{unused: ${NOT_SET}}"))
    variables = {"BASE": "base.yaml", "N": "7", "EPS": "8/255", "DIR": str(tmp_path), "A": "pgd"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    suite = load(
        "extends: ${BASE}\nseed: ${N}\nthreats: {t: {eps: [0.5, ${EPS}]}}\n"
        "attacks: {a: {use: ${A}, grid: {steps: [${N}, 2]}}}",
        "data.samples=${N}",
        "models.m.weights=${DIR}/w.pt",
        "models.m.args=null",
    )
    assert (suite.seed, suite.selection.samples, suite.threats["t"].eps) == (7, 7, (8 / 255, 0.5))
    assert suite.models["m"].builder.options.weights == tmp_path / "w.pt"
    assert suite.attacks["a[steps=$N]"].options.steps == 7
    record = suite.as_written()
    assert (record["seed"], record["data"]["samples"]) == ("${N}", "${N}")
    assert record["threats"]["t"]["eps"] == [0.5, "${EPS}"]
    assert record["models"]["m"]["weights"] == "${DIR}/w.pt"
    assert load(json.dumps(record)).as_run() == suite.as_run()
    jsonschema.Draft202012Validator(suite_schema(Registry())).validate(record)


def test_each_missing_variable_is_named_with_its_line(load):
    with pytest.raises(harness.InputError) as caught:
        load(SUITE.replace("0.1", "'${A:-1}'"), "seed=${NO_SEED}", args="{a: ${NO_A}}")
    assert "suite.yaml:3: models.m.args.a: the environment variable NO_A is" in str(caught.value)
    assert "suite.yaml:5: threats.t.eps: expected ${NAME}" in str(caught.value)
    assert "--set: seed: the environment variable NO_SEED is not set" in str(caught.value)


@pytest.mark.parametrize(
    ("args", "recorded", "variables"),
    [
        ("token: abc", "${HARNESS_TOKEN}", {"TOKEN": "abc"}),
        ("apiKey: '1234'", "${HARNESS_API_KEY}", {"API_KEY": "1234"}),
        ("password: 1234", "${int:HARNESS_PASSWORD}", {"PASSWORD": "1234"}),
        ("h: {X-Api-Key: k}", {"X-Api-Key": "${HARNESS_X_API_KEY}"}, {"X_API_KEY": "k"}),
        ("credentials: {id: i}", {"id": "${HARNESS_CREDENTIALS_ID}"}, {"CREDENTIALS_ID": "i"}),
        (
            "secrets: [a, b, a]",
            ["${HARNESS_SECRETS}", "${HARNESS_SECRETS_2}", "${HARNESS_SECRETS}"],
            {"SECRETS": "a", "SECRETS_2": "b"},
        ),
        (
            "url: 'https://me:p@ss@host:80/a?v=1&sig=s'",
            "https://${HARNESS_URL_USER}:${HARNESS_URL_PASSWORD}@host:80/a?v=1&sig=${HARNESS_SIG}",
            {"URL_USER": "me", "URL_PASSWORD": "p@ss", "SIG": "s"},
        ),
    ],
)
def test_a_literal_secret_is_recorded_as_a_variable(load, monkeypatch, args, recorded, variables):
    suite = load(SUITE, args=f"{{{args}}}")
    record = suite.as_written()
    assert list(record["models"]["m"]["args"].values()) == [recorded]
    with pytest.raises(harness.InputError, match=f"export HARNESS_{next(iter(variables))}="):
        load(json.dumps(record))
    for name, value in variables.items():
        monkeypatch.setenv(f"HARNESS_{name}", value)
    assert args_of(load(json.dumps(record))) == args_of(suite)


def test_what_is_no_secret_is_recorded_as_it_is(load):
    args = {
        **{"weights_key": "model_ema", "class_token": True, "num_tokens": 4, "key_dim": 64},
        **{"key": 42, "token": None, "pad_token": "[PAD]", "tokenizer": "bpe", "monkey": "yes"},
        **{"pool": "token", "url": "https://host:80/a@b?monkey=1", "git": "ssh://git@host/a"},
    }
    record = load(SUITE.replace("  m:", "  secret:"), args=json.dumps(args)).as_written()
    assert record["models"]["secret"]["args"] == args


@pytest.mark.parametrize(
    ("args", "setting"),
    [
        ("{token: hunter22, token: hunter23}", "seed=0"),
        ("{token: *hunter22}", "seed=0"),
        ("{token: !hunter22 }", "seed=0"),
        ("[{token: hunter22" + "x" * 90 + "}]", "seed=0"),
        ("{}", "models.m.args.token:hunter22"),
        ("{token: hunter22}", "models.m.args.token.inner=1"),
        ("{}", "models.m.weights=https://me:hunter22@host/w.pt"),
        ("{}", "models.m.factory=https://host/net?token=hunter22"),
    ],
)
def test_a_mistake_near_a_secret_does_not_repeat_it(load, args, setting):
    with pytest.raises(harness.InputError) as caught:
        load(SUITE, setting, args=args)
    assert "hunter2" not in str(caught.value)


def test_recorded_paths_are_as_written_and_lead_there_from_the_suites_folder(tmp_path, monkeypatch):
    for folder in ("own", "own/sub", "base", "shell", "home"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "w.pt").touch()
    (tmp_path / "base" / "net.py").write_text("def net(): ...")
    inherited = SUITE.replace('"torch.nn:Flatten", args: ARGS', "net.py:net, weights: w.pt")
    (tmp_path / "base" / "base.yaml").write_text(inherited)
    paths = ["./sub/w.pt", "~/w.pt", "../base/w.pt", str(tmp_path / "own" / "w.pt")]
    models = {"n": {"use": "resnet", "grid": {"weights": paths}}}
    own = tmp_path / "own" / "suite.yaml"
    own.write_text(json.dumps({"extends": "../base/base.yaml", "models": models}))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "shell")
    suite = loaded(own, "models.typed={use: resnet, weights: w.pt}")
    record = suite.as_written()
    weights = [each["weights"] for each in record["models"].values()]
    assert weights == ["../base/w.pt", *paths, "../shell/w.pt"]
    assert record["models"]["m"]["factory"] == "../base/net.py:net"
    monkeypatch.chdir(own.parent)
    assert loaded(record).as_run() == suite.as_run()


def test_a_shipped_suite_does_not_say_where_it_is_installed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mnist").mkdir()
    suite = loaded("masking", "data.root=mnist", "attacks=[fgsm]")
    record = suite.as_written()
    assert (record["plugins"], record["data"]["root"]) == (["shipped:masking.py"], "mnist")
    assert loaded(record).as_run() == suite.as_run()
