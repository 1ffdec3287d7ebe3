"""Recipes with seeds, and curves over checkpoints."""

import json
import statistics
import weakref

import pytest
import torch

import harness
import toys
from harness import InputError
from harness.models.subject import Subject
from harness_reports.seed_table import seed_table
from harness_reports.training_curves import training_curves
from harness_reports.views import views

IMAGES, LABELS = toys.labelled()
EPS = 0.01


def checkpoint(path, seed):
    """The toy model, moved by noise of its own."""
    model = toys.linear()
    model[1].weight.data += 0.02 * toys.linear(seed=seed + 1)[1].weight.data
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(model.state_dict(), path)
    holds = (model(IMAGES).argmax(1) == LABELS) & (toys.boundary_distances(model, IMAGES) > EPS)
    return float(holds.float().mean())


def written(attacks=("strongest",), **models):
    entry = {"use": "python", "factory": toys.linear, "check_setup": False}
    models = {name: each if "from" in each else entry | each for name, each in models.items()}
    return toys.suite(attacks, eps=EPS) | {"models": models}


def digits(**models):
    threats = {"t": {"norm": "linf", "eps": 0.05}}
    data = {"use": "digits", "samples": 30}
    return {"data": data, "models": models, "threats": threats, "attacks": ["fgsm"]}


def test_seeds_train_different_models_that_a_defense_shares(run):
    recipe = {"use": "mlp", "hidden": 8, "train": {"epochs": 1}}
    models = {
        "squeezed": {"from": "r", "defenses": [{"use": "bit-depth"}]},
        "r": recipe | {"seeds": 2},
        "alone": recipe,
    }
    results = run(digits(**models))
    facts = results.record["models"]
    assert [*facts] == ["squeezed[seed=0]", "squeezed[seed=1]", "r[seed=0]", "r[seed=1]", "alone"]
    keys = [facts[name]["fingerprint"] for name in ("alone", "r[seed=0]", "r[seed=1]")]
    assert keys[0] == keys[1] != keys[2]
    assert facts["squeezed[seed=1]"]["network"] == "r[seed=1]"
    assert set(results["recipes"]["recipe"]) == {"squeezed", "r"}
    again = run(json.loads((results.folder / "run.json").read_text())["suite"])
    assert again.record["units"]["computed"] == 0 and again["recipes"].equals(results["recipes"])


def test_a_list_of_checkpoints_gives_their_mean_and_spread_in_every_output(run, tmp_path):
    files = [tmp_path / f"{seed}.pt" for seed in range(5)]
    truth = [checkpoint(file, seed) for seed, file in enumerate(files)]
    suite = written(a={"weights": files[:3]}, b={"weights": tmp_path / "[34].pt", "seeds": [7, 9]})
    suite["reports"] = {"markdown": {"columns": "attacks"}, "latex": {}}
    floor = statistics.median(truth[:3]) - 0.001
    suite["expect"] = [{"model": "a", "threat": "t", "eps": EPS, "robust_accuracy_at_least": floor}]
    results = run(suite, page=True)
    rows = results["recipes"].query("attack == 'worst-case'").set_index("recipe")
    mean, sd = statistics.mean(truth[:3]), statistics.stdev(truth[:3])
    assert sd > 0 and rows.loc["a", ["mean", "sd"]].tolist() == pytest.approx([mean, sd], abs=1e-6)
    assert toys.row(results, model="b[seed=9]").robust_accuracy == pytest.approx(truth[4])
    for name, sign in (("tables.md", " ±"), ("tables.tex", r" $\pm$"), ("report.html", "% ±")):
        assert f"{100 * mean:.1f}{sign} {100 * sd:.1f}" in (results.folder / name).read_text()
    seeds = next(seed_table(results)).blocks[1].rows.set_index("model")["weights"]
    assert seeds["a[seed=1]"].endswith("1.pt") and seeds["b[seed=9]"].endswith("4.pt")
    (missed,) = results.record["missed"]
    assert missed.startswith(f"a[seed={truth.index(min(truth[:3]))}]")
    ((view,),) = views(results)
    assert view.headline in ("a and b are too close to call", "b and a are too close to call")


def test_a_seed_that_failed_leaves_its_recipe_without_a_mean(run, tmp_path):
    files = [tmp_path / f"{seed}.pt" for seed in range(3)]
    for seed, file in enumerate(files):
        checkpoint(file, seed)
    unlucky = torch.load(files[1])["1.weight"]

    def brittle(task):
        assert not task.model.network[1].weight.equal(unlucky)
        return task.images

    results = run(written(["brittle"], a={"weights": files}), plugins=toys.plugin(brittle=brittle))
    assert set(results["recipes"]["status"]) == {"failed"}
    assert results["recipes"]["mean"].isna().all()


def test_a_pattern_holds_one_checkpoint_at_a_time_and_reuses_its_work(
    run, tmp_path, monkeypatch, empty_cache
):
    truth = {n: checkpoint(tmp_path / f"run[1]/epoch-{n}.pt", n) for n in (1, 2, 10, 30)}
    alive, held = weakref.WeakSet(), []

    def watched(built, *arguments):
        held.append(len(alive))
        alive.add(built.model.network)
        return Subject(built, *arguments)

    for module in ("shelf", "experiment"):
        monkeypatch.setattr(f"harness.planning.{module}.Subject", watched)
    monkeypatch.setenv("RUNS", str(tmp_path / "run[1]"))
    suite = written(m={"weights": "${RUNS}/epoch-*.pt"})
    first = run(suite)
    assert len(held) >= 2 * len(truth) and not any(held)
    assert first.headline["model"].tolist() == [f"m[epoch-{n}.pt]" for n in truth]
    assert first.headline["robust_accuracy"].tolist() == pytest.approx([*truth.values()])
    assert first.record["suite"]["models"]["m[epoch-2.pt]"]["weights"] == "${RUNS}/epoch-2.pt"
    truth[20] = checkpoint(tmp_path / "run[1]/epoch-20.pt", 20)
    second = run(suite)
    each = sum(first.record["units"].values()) // 4
    assert second.record["units"] == {"computed": each, "cached": 4 * each, "failed": 0}
    (section,) = training_curves(second)
    words, figure = section.blocks
    assert f"robust accuracy of {max(truth.values()):.1%}" in words.text
    marks = {s.tip: s.points[0][0] for s in figure.draw.shapes if s.tip and "clean" not in s.tip}
    xs = [marks[f"epoch-{n}.pt: {truth[n]:.1%}"] for n in (1, 10, 30)]
    assert (xs[1] - xs[0]) / (xs[2] - xs[0]) == pytest.approx(9 / 29)


def test_a_sweep_over_patterns_names_each_model_by_its_file(run, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    files = ["a/epoch-1.pt", "a/epoch-2.pt", "b/best.pt", "b/final.pt"]
    for seed, file in enumerate(files):
        checkpoint(tmp_path / file, seed)
    results = run(written(["fgsm"], m={"grid": {"weights": ["a/epoch-*.pt", "b/*.pt"]}}))
    assert [*results.record["models"]] == [f"m[weights={file}]" for file in files]
    assert caplog.text.count("is not drawn as a training curve") == 1
    (section,) = training_curves(results)
    kinds = [type(block).__name__ for block in section.blocks]
    assert kinds == ["Paragraph", "Figure", "Paragraph", "Table"]


def test_checkpoints_go_behind_defenses_to_workers_and_to_other_models(run, tmp_path):
    for number in range(2):
        checkpoint(tmp_path / f"e{number}.pt", number)
    more = {"analyses": ["transfer"]}
    curve = written(["fgsm"], m={"weights": tmp_path / "e*.pt"}, plain={}) | more
    curve["models"]["d"] = {"from": "m", "defenses": [{"use": "bit-depth", "bits": 6}]}
    singly = curve | {"models": {}}
    for name in ("e0.pt", "e1.pt"):
        singly["models"][f"m[{name}]"] = curve["models"]["m"] | {"weights": tmp_path / name}
    singly["models"]["plain"] = curve["models"]["plain"]
    for name in ("e0.pt", "e1.pt"):
        singly["models"][f"d[{name}]"] = curve["models"]["d"] | {"from": f"m[{name}]"}
    expected, found = run(singly), run(curve, fresh=True, workers=2)
    assert len(found["transfer"]) == 5 * 4 and found["transfer"].equals(expected["transfer"])
    assert toys.untimed(found).equals(toys.untimed(expected))


def test_a_checkpoint_that_changes_during_the_run_fails_alone(run, tmp_path, monkeypatch):
    for number in range(3):
        checkpoint(tmp_path / f"e{number}.pt", number + 50)
    execute = harness.runner.execute

    def after_training_went_on(*arguments):
        (tmp_path / "e0.pt").unlink()
        checkpoint(tmp_path / "e1.pt", 99)
        execute(*arguments)

    monkeypatch.setattr("harness.runner.execute", after_training_went_on)
    results = run(written(["fgsm"], m={"weights": tmp_path / "e*.pt"}))
    assert results.headline["status"].tolist() == ["failed", "failed", "ok"]
    assert "changed during the run" in " ".join(results.record["failures"])


SHARED = toys.linear()


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"weights": "x*.pt"}, "no file in .* matches x"),
        ({"weights": "*.pt", "seeds": 3}, "has 2, not 3"),
        ({"weights": ["a.pt", "*.pt"]}, "grid"),
        ({"weights": ["a.pt", "a.pt"]}, "seeds 0 and 1 have the same weights"),
        ({"weights": "a.pt", "seeds": 2}, "Add `train`"),
        ({"weights": ["a.pt", "b.pt"], "factory": lambda: SHARED}, "the very same module"),
        ({"seeds": ["a.pt", "b.pt"]}, "a list in `weights`"),
        ({"seeds": 0}, "from 1 to 100"),
        ({"seeds": 10**9}, "from 1 to 100"),
        ({"seeds": [1, 1]}, "twice"),
        ({"from": "other", "seeds": 2}, "set this on 'other'"),
        ({"weights": "*.p*"}, "a.part is not a whole checkpoint"),
    ],
)
def test_bad_families_are_refused(entry, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    checkpoint(tmp_path / "a.pt", 0), checkpoint(tmp_path / "b.pt", 1)
    (tmp_path / "a.part").write_bytes((tmp_path / "a.pt").read_bytes()[:100])
    with pytest.raises(InputError, match=message):
        harness.check(written(m=entry, other={}))
