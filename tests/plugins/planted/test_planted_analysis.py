import copy

import pytest
import torch
from planted_cases import EPS, TEXTBOOK, clear_cases, network

import harness
from toys import Through, codes, plugin, row, suite

MASKED, HONEST = ("scaled", "rounding"), ("plain", "noise")


@harness.attack(gradient=False, strong=True)
def idle(task):
    """Claims to be strong. It also checks the views that an attack may take of its model."""
    model = task.model
    if not model.random:
        images = ((task.images + task.eps) * 255).round() / 255
        for view in (model.undefended or model, model.but(module=copy.deepcopy(model.module))):
            assert torch.allclose(view.predict(images), model.predict(images), rtol=0, atol=0.1)
    return task.images


def written(attacks, *defended, **more):
    models = {"plain": network(), "scaled": Through(network(), after=lambda z: 1000 * z)}
    data = clear_cases(network(), 16)
    found = suite(attacks, models, data, analyses={"planted": {"images": 10}}, **more)
    defenses = {
        "rounding": {"use": "bit-depth", "bits": 8},
        "noise": {"use": "noise", "sigma": 0.003},
    }
    found["models"] |= {name: {"from": "plain", "defenses": [defenses[name]]} for name in defended}
    return found


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    attacks = {"textbook": TEXTBOOK, "strongest": None, "idle": None}
    whole = written(attacks, "rounding", "noise", eps=EPS)
    found = harness.run(
        whole, out=tmp_path_factory.mktemp("out"), plugins=plugin(idle=idle), progress=False
    )
    assert found.record["failures"] == []
    return found


def test_pgd_fails_just_where_the_gradient_is_masked(results):
    verdicts = results["planted"].set_index(["attack", "model"]).verdict
    assert dict(verdicts["textbook"]) == dict.fromkeys(MASKED, "failed") | dict.fromkeys(
        HONEST, "passed"
    )
    assert set(verdicts["strongest"]) == {"passed"} and set(verdicts["idle"]) == {"failed"}


def test_a_miss_withdraws_strong_from_that_attack_alone(results):
    missed = results.findings[results.findings.code == "planted-missed"]
    assert len(missed) == 6 and set(missed.severity) == {"serious"} and set(missed.threat) == {"t"}
    own = row(results, "idle", model="plain")
    assert not own.strong and "planted-missed" in own.doubts
    assert results.headline.strong.all() and not results.headline.doubted.any()


def test_the_page_and_the_folder_have_the_counts(results):
    page = (results.folder / "report.html").read_text()
    assert "Do the attacks find planted images?" in page and "found by noise" in page
    assert len((results.folder / "planted.csv").read_text().splitlines()) == 13


def test_budgets_skips_and_the_cache(run, empty_cache):
    def whole(attacks):
        found = written(attacks, eps=[0, 0.2, 0.3], threat={"norm": "l2"})
        inner = network()
        opaque = Through(torch.nn.Identity(), after=lambda images: inner(images))
        found["models"]["scaled"]["factory"] = lambda: opaque
        return found

    nearest = {"min-l2": {"steps": 10}}
    first = run(whole({"short": TEXTBOOK | {"steps": 1, "step_size": 1e-4}} | nearest))
    table = first["planted"].set_index(["model", "attack", "eps"])
    assert dict(table.verdict["plain"]["min-l2"]) == {0.2: "passed", 0.3: "passed"}
    assert set(table.verdict["plain"]["short"]) == {"failed"}
    assert set(table.verdict["scaled"]) == {"skipped"} and table.found["scaled"].isna().all()
    assert "planted-untested" in codes(first, model="scaled", severity="note")
    assert list(first.findings.code).count("planted-missed") == 1

    second = run(whole({"short": TEXTBOOK} | nearest))
    changed = second["planted"].set_index(["model", "attack", "eps"])
    assert set(changed.verdict["plain"]) == {"passed"}
    assert changed.found_by_noise.equals(table.found_by_noise)
    assert run(whole({"short": TEXTBOOK} | nearest)).record["units"]["computed"] == 0


@pytest.mark.parametrize("options", [{"images": 9}, {"required": 1}])
def test_options_under_which_nothing_could_pass_are_refused(options):
    with pytest.raises(harness.InputError, match=next(iter(options))):
        harness.check(suite(analyses={"planted": options}))
