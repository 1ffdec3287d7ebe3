"""Suites as people write them: the clean result, or a message with the cause and its line."""

import json
import random
import sys

import pytest
from ruamel.yaml import YAML

import harness
from harness.components.registry import Registry
from harness.suite.reading import load_suite
from harness.suite.written import SuiteFile

CLEAN = """\
name: small
data: {use: digits, samples: 20}
models:
  m:
    use: mlp
    train: {epochs: 1, learning_rate: 0.001}
threats:
  t: {norm: linf, eps: [0.001, 8/255]}
attacks:
  a: {use: pgd, steps: 3}
"""


@pytest.fixture
def load(tmp_path):
    def load_text(content, *overrides):
        path = tmp_path / "my súite.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        suite = load_suite(SuiteFile(path, overrides), Registry())
        suite.file.stop_on_problems()
        return suite

    return load_text


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("linf", "Linf"),
        CLEAN.replace("linf", "L∞"),
        CLEAN.replace("[0.001, 8/255]", "['8 / 255', 0.001, 0.001]"),
        "---\n" + CLEAN + "...\n",
    ],
)
def test_variants_give_the_clean_suite(load, variant):
    assert load(variant).as_written() == load(CLEAN).as_written()


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("attacks:", "atacks:", 9, "Did you mean 'attacks'"),
        ("samples", "sampels", 2, "Did you mean 'samples'"),
        ("digits", "digit", 2, "Did you mean 'digits'"),
        ("epochs", "epoch", 6, "Did you mean 'epochs'"),
        ("pgd", "art.pdg", 10, "Did you mean 'art.pgd'"),
        ("a: {use: pgd, ", "pdg: {", 10, "Did you mean 'pgd'"),
        ("steps: 3", "eps: 0.1", 10, "from each threat"),
        ("8/255", "true", 8, "expected a number"),
        ("steps: 3", "steps: many", 10, "integer"),
        ("linf", "linff", 8, "Did you mean 'linf'"),
        ("8/255", "8", 8, "Did you mean 8/255"),
        ("8/255", "8/0", 8, "fraction"),
        ("8/255", "-1", 8, "greater than or equal to 0"),
        ("    use: mlp\n", "    use: mlp\n    use: cnn\n", 6, "duplicate key"),
        ("    use: mlp\n", "\tuse: mlp\n", 5, "a tab in the indentation"),
        ("name: small", "name:\xa0small", 1, "no-break space"),
        ("name: small", "```yaml\nname: small", 1, "Markdown fence"),
        ("use: mlp", "use: python\n    factory: nets.py:Net", 6, "does not exist"),
        ("use: mlp\n    train: {epochs: 1, learning_rate: 0.001}", "from: m", 5, "cycle: m → m"),
        ("  a:", "  worst-case:", 10, "taken"),
        ("steps: 3", "grid: {step: [1, 2]}", 10, "Did you mean 'steps'"),
        (
            "name: small",
            "expect: [{model: n, threat: t, eps: 1, clean_accuracy_at_least: 1}]",
            1,
            "model 'n'",
        ),
    ],
)
def test_a_mistake_is_named_with_its_line(load, old, new, line, words):
    with pytest.raises(harness.InputError) as caught:
        load(CLEAN.replace(old, new))
    assert f"súite.yaml:{line}: " in str(caught.value)
    assert words in str(caught.value)


def test_set_changes_adds_and_removes(load):
    suite = load(
        CLEAN, "data.samples=7", "attacks.b.use=fgsm", "attacks.a=null", "threats.t.eps.0=0.5"
    )
    assert (suite.selection.samples, list(suite.attacks)) == (7, ["b"])
    assert suite.threats["t"].eps == (8 / 255, 0.5)
    with pytest.raises(harness.InputError, match=r"--set: data\.sample: .*'samples'"):
        load(CLEAN, "data.sample=7")


DOTTED = """\
data: {use: digits}
models:
  net: {use: mlp, train: {epochs: 1}}
  net.a1: {use: python, factory: "torch.nn:Flatten", args: {layer.size: 1}}
threats:
  linf-0.3: {norm: linf, eps: 0.3}
  0.5: {norm: l2, eps: 0.5}
attacks: [art.pgd, fgsm]
"""


def test_set_reaches_names_with_dots(load):
    suite = load(
        DOTTED,
        "attacks.art.pgd.max_iter=5",
        "models.net.a1.args.layer.size=2",
        "models.net.train.epochs=3",
        "threats.linf-0.3.eps=0.25",
        "threats.0.5.target=next",
    )
    assert suite.attacks["art.pgd"].options.max_iter == 5
    assert suite.models["net.a1"].builder.options.args == {"layer.size": 2}
    assert suite.models["net"].builder.options.train.epochs == 3
    assert (suite.threats["linf-0.3"].eps, suite.threats["0.5"].target) == ((0.25,), "next")


def test_set_adds_and_removes_names_with_dots(load):
    suite = load(
        DOTTED,
        "attacks.art.fgsm={}",
        "attacks.art.pgd=null",
        "attacks.art.deepfool.max_iter=2",
        "threats.l2-1.5={norm: l2, eps: 1.5}",
        'models."net.a=2".use=cnn',
        "models.'net.a1'=null",
    )
    assert list(suite.attacks) == ["fgsm", "art.fgsm", "art.deepfool"]
    assert list(suite.threats) == ["linf-0.3", "0.5", "l2-1.5"]
    assert list(suite.models) == ["net", "net.a=2"]


def test_overrides_and_grids_reach_names_with_dots():
    overrides = {"models.net.a1.grid.args.layer.size": [3, 4], "attacks.art.pgd.max_iter": 5}
    suite = load_suite(SuiteFile(YAML(typ="safe").load(DOTTED), overrides), Registry())
    assert suite.models["net.a1[args.layer.size=4]"].builder.options.args == {"layer.size": 4}
    assert suite.attacks["art.pgd"].options.max_iter == 5


def test_a_key_with_two_readings_needs_quotes(load):
    both = DOTTED.replace("net.a1", "net.train")
    with pytest.raises(harness.InputError) as caught:
        load(both, "models.net.train.epochs=2")
    assert 'models."net".train.epochs or models."net.train".epochs' in str(caught.value)
    assert load(both, 'models."net".train.epochs=2').models["net"].builder.options.train.epochs == 2
    with pytest.raises(harness.InputError, match=r"""--set: .*--set 'models\."net\.a2"\.use="""):
        load(DOTTED, "models.net.a2.use=cnn")


def test_ranges_and_grids(load):
    grid = "attacks.a={use: pgd, grid: [{steps: [1, 2], restarts: [1, 3]}, {steps: 9}]}"
    suite = load(CLEAN, grid, "threats.t.eps={from: 0.01, to: 0.2, step: 0.01}")
    assert suite.threats["t"].eps == tuple(count / 100 for count in range(1, 21))
    found = [(each.options.steps, each.options.restarts) for each in suite.attacks.values()]
    assert found == [(1, 1), (1, 3), (2, 1), (2, 3), (9, 1)]
    assert "a[steps=1,restarts=3]" in suite.attacks
    suite = load(
        CLEAN,
        "threats.t.eps={from: 1/255, to: 8/255, step: 1/255}",
        "models.m.grid={train.epochs: [2, 3]}",
    )
    assert suite.threats["t"].eps == tuple(count / 255 for count in range(1, 9))
    assert [each.builder.options.train.epochs for each in suite.models.values()] == [2, 3]


def test_extends_merges_and_keeps_each_files_paths(load, tmp_path, monkeypatch):
    for folder in (tmp_path, tmp_path / "base", tmp_path / "shell"):
        folder.mkdir(exist_ok=True)
        (folder / "w.pt").touch()
    model = "{use: python, factory: 'torch.nn:Flatten', weights: w.pt}"
    (tmp_path / "base" / "base.yaml").write_text(
        CLEAN.replace("models:", f"models:\n  old: {model}")
    )
    child = f"extends: base/base.yaml\nmodels: {{m: false, new: {model}}}\n"
    child += "attacks: {a: {restarts: 2}}"
    monkeypatch.chdir(tmp_path / "shell")
    suite = load(child, f"models.typed={model}")
    folders = {name: each.builder.options.weights.parent for name, each in suite.models.items()}
    assert folders == {"old": tmp_path / "base", "new": tmp_path, "typed": tmp_path / "shell"}
    assert (suite.attacks["a"].options.steps, suite.attacks["a"].options.restarts) == (3, 2)
    with pytest.raises(harness.InputError, match="extends itself"):
        load("extends: my súite.yaml")


def test_the_resolved_suite_is_a_suite(load):
    written = load(CLEAN).as_written()
    assert load(json.dumps(written)).as_written() == written


def test_a_missing_extra_gets_its_install_command(load, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchattacks", None)
    with pytest.raises(harness.InputError, match=r"-m pip install 'torchattacks>=3\.5\.1'"):
        load(CLEAN.replace("use: pgd", "use: torchattacks.pgd"))


def test_no_mutation_of_a_suite_crashes_the_loader():
    junk = [
        None,
        True,
        -1,
        0,
        1e308,
        float("nan"),
        "",
        "x",
        "1/0",
        [],
        [[]],
        [{}],
        {},
        {1: 2},
        {"use": []},
    ]
    generator, registry, refused = random.Random(0), Registry(), 0
    for _ in range(600):
        values = YAML(typ="safe").load(CLEAN)
        values |= {
            "expect": [{"model": "m", "threat": "t", "eps": 0.001, "robust_accuracy_at_least": 0}]
        }
        values["models"]["n"] = {"from": "m", "grid": {"defenses": [[]]}}
        holder = values
        while True:
            key = generator.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (
                isinstance(holder[key], dict | list) and holder[key] and generator.random() < 0.7
            ):
                break
            holder = holder[key]
        holder[key] = generator.choice(junk)
        try:
            load_suite(SuiteFile(values), registry).file.stop_on_problems()
        except harness.InputError:
            refused += 1
    assert 400 < refused < 600
