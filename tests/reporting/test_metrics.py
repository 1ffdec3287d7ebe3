import math
import statistics
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pandas as pd
import pytest
import torch

import harness
import toys
from harness.authoring.schema import suite_schema
from harness.components.registry import Registry
from harness.reporting import by_recipe, leaderboards
from harness.reporting.terminal import show_results
from harness.suite.metrics import MetricGate
from harness.suite.reading import load_suite
from harness.suite.written import SuiteFile

COSTS = pd.DataFrame(
    {
        "model": ["a", "a", "b", "b", "c", "c"],
        "batch": pd.array([1, None] * 3, "Int64"),
        "eps": np.float32([8 / 255, 0.1] * 3),
        "ms": [4.0, 2.5, math.nan, 7.25, 0.4999999, 1.0],
        "fits": [True, False] * 3,
        "doubted": [False] * 5 + [True],
        "note": "slow",
    }
)


class Costs(harness.Analysis):
    def tables(self, results, measured):
        return {"costs": COSTS[COSTS["model"] != "c"]}


class Plugin:
    @harness.hookimpl
    def harness_analyses(self):
        return {"costs": Costs}


@pytest.mark.parametrize(
    ("keys", "met", "words"),
    [
        ({"at_least": 4, "at_most": 4}, True, "ms of at least 4 and at most 4, found 4"),
        ({"at_least": 4.5}, False, "costs, model a, batch 1: expected ms of at least 4.5, found 4"),
        ({"at_most": 0}, False, "found 4"),
        ({"at_most": 3, "where": {"batch": None}}, True, "found 2.5"),
        ({"at_most": 3, "where": {"fits": False}}, True, "found 2.5"),
        ({"at_least": 3, "where": {"eps": "8/255"}}, True, "found 4"),
        ({"at_least": 1, "column": "fits"}, True, "found 1"),
        ({"at_least": 0.5, "model": "c"}, False, "found 0.4999999"),
        ({"at_least": 0, "model": "c", "where": {"batch": None}}, False, "is doubted"),
        ({"at_most": 9, "model": "b"}, False, "its cell is empty"),
        ({"at_least": 0, "model": "b"}, False, "its cell is empty"),
        ({"at_most": 9, "where": {}}, False, "2 rows match: pick one by batch, which is 1, null"),
        ({"at_most": 9, "where": {"batch": 2}}, False, "no row has batch 2, only 1, null"),
        ({"at_most": 9, "where": {"bach": 1}}, False, "Did you mean 'batch'"),
        ({"at_most": 9, "column": "mss"}, False, "Did you mean 'ms'"),
        ({"at_most": 9, "column": "note"}, False, "'slow' is no number"),
        ({"at_most": 9, "table": "cost"}, False, "Did you mean 'costs'"),
        ({"at_most": 9, "table": "none"}, False, "the table is empty"),
    ],
)
def test_a_gate_passes_only_on_one_number_within_its_bounds(keys, met, words):
    gate = {"table": "costs", "column": "ms", "model": "a", "where": {"batch": 1}} | keys
    found = MetricGate.model_validate(gate).outcome({}, {"costs": COSTS, "none": COSTS[:0]})
    assert found["met"] == met and words in found["text"]


CLASS = {"table": "classes", "column": "robust_accuracy", "where": {"class": 0}}
GATE = CLASS | {"model": "m", "at_least": 0.5}
NAMED = {"metric": "first", "model": "m", "at_least": 0.5}
SPREAD = {"table": "recipes", "column": "sd", "attack": "worst-case"}
MEAN = SPREAD | {"column": "mean", "at_least": 0}
TWO_BUDGETS = {"t": {"norm": "linf", "eps": [0.01, 0.02]}}
RECIPE = {"m": {"use": "mlp", "seeds": 2}}


@pytest.mark.parametrize(
    ("blocks", "words"),
    [
        ({"expect": [GATE | {"table": "clases"}]}, "Did you mean 'classes'"),
        ({"expect": [GATE | {"table": "corruptions"}]}, "add 'corruptions' to `analyses`"),
        ({"expect": [GATE | {"column": "robust"}]}, "unknown column of classes 'robust'"),
        ({"expect": [GATE | {"where": {"clas": 0}}]}, "Did you mean 'class'"),
        ({"expect": [GATE | {"where": {"class": [0, 1]}}]}, "expected one value"),
        ({"expect": [GATE | {"where": {"model": "m"}}]}, "given twice"),
        ({"expect": [GATE | {"where": {"threat": "u"}}]}, "unknown threat 'u'"),
        ({"expect": [GATE | {"model": "x"}]}, "unknown model 'x'"),
        ({"expect": [GATE | {"threat": "t", "eps": 0.3}]}, "unknown eps '0.3'"),
        ({"expect": [GATE | {"at_least": None}]}, "expected at_least, at_most or both"),
        ({"expect": [GATE | {"at_most": 0.4}]}, "no figure could pass"),
        ({"expect": [GATE | {"at_least": math.nan}]}, "finite"),
        ({"expect": [GATE | {"column": None}]}, "a `table` with its `column`"),
        ({"expect": [GATE | {"metric": "first"}]}, "or a `metric`"),
        ({"expect": [NAMED | {"metric": "frist"}]}, "Did you mean 'first'"),
        ({"expect": [NAMED | {"where": {"class": 1}}]}, "already sets 'class'"),
        ({"metrics": ["first"]}, "expected names"),
        ({"metrics": {"x": CLASS | {"format": "d"}}}, "a format for numbers"),
        ({"metrics": {"x": {"table": "comparisons", "column": "p_value"}}}, "no column 'model'"),
        ({"expect": [NAMED | {"eps": 0.3}]}, "unknown eps '0.3'"),
        ({"expect": [GATE | {"where": {}}]}, "add `class` in `where`"),
        ({"expect": [GATE | {"table": "summary", "where": {}}]}, "add `attack` (worst-case, pgd)"),
        ({"metrics": {"x": {"table": "summary", "column": "seconds"}}}, "add `attack`"),
        ({"metrics": {"x": SPREAD}}, "no model has seeds"),
        ({"threats": TWO_BUDGETS, "expect": [NAMED]}, "add `eps` (0.01, 0.02)"),
        ({"models": RECIPE, "expect": [NAMED | {"model": None}]}, "add `model` (m[seed=0], m[s"),
        ({"models": RECIPE, "expect": [MEAN | {"model": "m[seed=0]"}]}, "unknown recipe 'm[seed"),
        ({"models": RECIPE, "expect": [MEAN | {"where": {"recipe": "n"}}]}, "unknown recipe 'n'"),
        ({"models": RECIPE, "threats": TWO_BUDGETS, "expect": [NAMED]}, "add `eps`"),
    ],
)
def test_mistakes_are_refused_as_the_suite_is_read(blocks, words):
    file = SuiteFile(toys.suite(metrics={"first": CLASS}) | blocks)
    (problem,) = load_suite(file, Registry()).file.problems
    assert words in problem


def test_a_gate_that_may_pick_one_row_is_accepted():
    gates = [GATE | {"where": {"class_name": "0"}}, NAMED | {"model": None}, NAMED | {"eps": 0.02}]
    suite = toys.suite(metrics={"first": CLASS}, expect=gates)
    assert not load_suite(SuiteFile(suite), Registry()).file.problems


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    """A run of a recipe beside a single model, and the seeds' robust accuracies in closed form."""
    folder, (images, labels), truth = tmp_path_factory.mktemp("seeded"), toys.labelled(), []
    for seed in range(2):
        model = toys.linear()
        model[1].weight.data += 0.02 * toys.linear(seed=seed + 1)[1].weight.data
        torch.save(model.state_dict(), folder / f"{seed}.pt")
        holds = (model(images).argmax(1) == labels) & (
            toys.boundary_distances(model, images) > 0.01
        )
        truth.append(float(holds.double().mean()))
    own = {"table": "summary", "column": "robust_accuracy", "attack": "worst-case", "format": ".1%"}
    suite = toys.suite(
        ["strongest"],
        eps=0.01,
        metrics={"own": own, "sd": SPREAD | {"format": ".3f"}},
        expect=[MEAN | {"model": "r"}, {"metric": "sd", "model": "r", "at_most": 0}],
    )
    recipe = {"use": "python", "factory": toys.linear, "check_setup": False}
    suite["models"]["r"] = recipe | {"weights": folder / "*.pt", "seeds": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("harness.runner.render", lambda *_: None)
        return harness.run(suite, out=folder / "out", progress=False), truth


def test_metrics_and_gates_read_a_recipe_by_its_name(seeded):
    results, truth = seeded
    mean, sd = statistics.mean(truth), statistics.stdev(truth)
    of_mean, of_sd = results.record["metric_gates"]
    assert of_mean["met"] and of_mean["text"].endswith(f"found {mean:g}") and not of_sd["met"]
    (board,) = leaderboards(by_recipe(results))
    own, spread, _ = board.metrics
    assert own.text("r", 0.01) == f"{mean:.1%} ± {100 * sd:.1f}"
    assert [spread.text(model, 0.01) for model in "rm"] == [f"{sd:.3f}", "–"]
    assert spread.notes == ["No figure of sd for m: it has no seeds"]


@pytest.fixture(scope="module")
def results(tmp_path_factory, imagecorruptions):
    suite = toys.suite(
        ["pgd"],
        {"a": toys.linear(), "b": toys.linear()},
        eps=[0.01, 0.02],
        analyses={"costs": {}, "transfer": {}, "corruptions": {"only": ["contrast"]}},
        metrics={
            "time": {"table": "costs", "column": "ms", "where": {"batch": 1}, "format": ".2f"},
            "first": CLASS | {"format": ".1%"},
        },
        expect=[
            {"metric": "time", "model": "a", "at_most": 5},
            {"metric": "time", "model": "b", "at_most": 5},
            {"model": "a", "threat": "t", "eps": 0.01, "clean_accuracy_at_least": 1},
            {"table": "costs", "column": "ms", "model": "a", "eps": 0.1, "at_least": 2},
            {"metric": "first", "model": "a", "threat": "t", "eps": 0.01, "at_least": 0},
        ],
        reports=["junit"],
    )
    out = tmp_path_factory.mktemp("metrics")
    return harness.run(suite, out=out, plugins=[Plugin()], progress=False)


def test_a_missed_gate_fails_the_run_and_its_test_case(results):
    (miss,) = results.record["missed"]
    assert results.exit_status == 1 and miss.startswith("costs, model b, batch 1: expected time")
    cases = ElementTree.parse(results.folder / "junit.xml").findall(".//*[@classname='expect']")
    assert len(cases) == 5
    assert [case[0].text for case in cases if case[0].tag == "failure"] == [miss]


def test_metrics_stand_beside_the_leaderboard(results, capsys):
    (board,) = leaderboards(harness.Results.open(results.folder))
    time, first, gated = board.metrics
    assert [time.text(model, 0.01) for model in "ab"] == ["4.00", "–"]
    assert (gated.name, gated.text("b")) == ("costs ms (eps 0.1)", "7.25")
    images, labels = toys.labelled()
    reach = toys.boundary_distances(toys.linear(), images)[labels == 0]
    shares = [f"{(reach > eps).float().mean():.1%}" for eps in board.eps]
    assert [first.text("a", eps) for eps in board.eps] == shares and len(set(shares)) == 2

    show_results(results)
    terminal = capsys.readouterr().out
    assert ["first", *shares] in map(str.split, terminal.splitlines())
    for shown in (terminal, (results.folder / "report.html").read_text()):
        for words in (gated.name, "7.25", "No figure of time for b: its cell is empty"):
            assert words in shown


def test_the_recorded_suite_has_the_same_gates_and_fits_the_schema(results, monkeypatch):
    blocks = {key: results.record["suite"][key] for key in ("metrics", "expect")}
    written = toys.suite(model=dict.fromkeys("ab"), eps=0.01, analyses=["costs"], **blocks)
    suite = load_suite(SuiteFile(written), Registry([Plugin()]))
    outcomes = [gate.outcome(suite.metrics, results.tables) for gate in suite.metric_gates]
    assert outcomes == results.record["metric_gates"]
    registry = Registry()
    threats = registry.components("threats")  # Loading every attack takes seconds.
    monkeypatch.setattr(registry, "components", lambda kind: threats * (kind == "threats"))
    jsonschema.validate(blocks, suite_schema(registry))


@pytest.mark.parametrize("name", ["classes", "comparisons", "findings", "transfer", "corruptions"])
def test_analyses_make_the_columns_that_they_declare(results, seeded, name):
    tables = seeded[0].tables | results.tables
    for table, columns in Registry().find("analyses", name).load().table_columns.items():
        assert len(tables[table]) and set(columns) == set(tables[table])
