import copy

import numpy as np
import pytest
import torch

import harness
from harness.search import Search, decide
from toys import Through, boundary_distances, codes, labelled, linear, plugin, row, suite

EPS = 0.008


def limited(attacks, access="scores", queries=None, count=12, eps=EPS, **more):
    threat = {"access": access, "queries": queries}
    return suite(attacks, **{"data": labelled(count)} | more, eps=eps, threat=threat)


def own(results, attack):
    return results.samples[results.samples["attack"] == attack].reset_index(drop=True)


def best_points(task, eps=EPS):
    """The exact answer, from the weights that a real attacker would not have."""
    weights, outputs = linear()[1].weight.detach(), linear()(task.images).detach()
    slopes = weights - weights[task.labels, None]
    reached = outputs + eps * slopes.abs().sum(2)
    rivals = reached.scatter(1, task.labels[:, None], -torch.inf).argmax(1)
    toward = slopes[torch.arange(len(rivals)), rivals].sign().view_as(task.images)
    return task.images + eps * toward


def breakable(count=12, eps=EPS):
    return (boundary_distances(linear(), labelled(count)[0]) < eps).numpy()


@pytest.mark.parametrize("queries", [None, 50])
@pytest.mark.parametrize("access", ["scores", "labels"])
def test_an_attack_gets_the_outputs_and_nothing_else(run, access, queries):
    @harness.attack(gradient=False)
    def spy(task):
        model, images = task.model, task.images.clone().requires_grad_()
        outputs, truth = copy.deepcopy(model)(images), linear()(task.images.round(decimals=1))
        assert not (outputs.requires_grad or model.differentiable or model.undefended)
        assert not (model.layers or [*model.parameters()] or [*model.network.parameters()])
        with pytest.raises(harness.InputError):
            model.at("last-hidden")
        if access == "labels":
            truth = torch.eye(4)[truth.argmax(1)]
            assert set(model.profile.outputs.flat) == {0, 1}
        assert torch.allclose(outputs, truth)
        return task.images

    class Coarse:
        @harness.hookimpl
        def harness_defenses(self):
            return {"coarse": lambda model: Through(model, lambda x: x.round(decimals=1))}

    written = limited(["spy"], access, queries)
    written["models"]["m"] |= {"defenses": ["coarse"], "check_setup": False}
    results = run(written, plugins=[*plugin(spy=spy), Coarse()])
    assert results.record["failures"] == []
    assert row(results, "spy").forward > 0 == row(results, "spy").backward


def test_attacks_that_need_more_are_skipped_with_the_reason(run):
    attacks = ["pgd", "art.pgd", "square", "art.square", "torchattacks.spsa", "strongest"]
    reasons = run(limited(attacks, "labels", 5)).summary.set_index("attack").reason
    for name, needed in zip(attacks, ["gradients"] * 2 + ["scores"] * 3, strict=False):
        assert reasons[name] == f"{name} needs {needed}, and the threat gives only labels"
    assert reasons["strongest"] == ""


def test_only_a_success_within_the_limit_counts(run):
    @harness.attack(gradient=False)
    def wins_with_query_11(task):
        task.model(task.images.repeat(7, 1, 1, 1))
        task.model(torch.cat([task.images] * 3 + [best_points(task), task.images]))
        while True:
            try:
                task.model(task.images)
            except Exception:
                continue

    @harness.attack(gradient=False)
    def guesses_after_query_11(task):
        for _ in range(11):
            task.model(task.images)
        return best_points(task)

    @harness.attack(gradient=False, metered=True)
    def in_one_batch(task):
        rows = torch.arange(len(task.images))
        task.ask(torch.cat([task.images] * 10 + [best_points(task)]), rows.repeat(11))
        return task.images

    @harness.attack(gradient=False)
    def wins_outside_the_budget(task):
        task.model(best_points(task, 0.3))
        return task.images

    winners = {
        each.__name__: each for each in (wins_with_query_11, guesses_after_query_11, in_one_batch)
    }
    attacks = winners | {"outside": wins_outside_the_budget}
    written = limited(list(attacks))
    threat = written["threats"].pop("t")
    written["threats"] = {str(count): threat | {"queries": count} for count in (10, 11, 30)}
    samples = run(written, plugins=plugin(**attacks)).samples.set_index(["threat", "attack"])
    assert 0 < breakable().sum() < 12
    for name in (*winners, "worst-case"):
        rows = {count: samples.sort_index().loc[str(count), name] for count in (10, 11, 30)}
        assert not rows[10].success.any() and (rows[10].queries == 10).all()
        for each in rows[11], rows[30]:
            assert (each.sort_values("index").success == breakable()).all()
            assert (each.queries[each.success] == 11).all()
    assert not samples.xs("outside", level="attack").success.any()


def test_a_metered_attack_cannot_go_around_the_meter(run):
    @harness.attack(gradient=False, metered=True)
    def direct(task):
        task.model(task.images)

    @harness.attack(gradient=False, metered=True)
    def by_the_judge(task):
        for _ in range(5):
            task.confirmed(task.images)
        assert not task.confirmed(best_points(task)).any()
        return task.images

    @harness.attack(gradient=False, metered=True)
    def on_the_kernel(task):
        search = Search(task)
        for _ in search.steps(1000):
            search.observe(search.points, task.ask(search.points, search.rows))
        task.notes["ended"] = True
        return search.result()

    attacks = {each.__name__: each for each in (direct, by_the_judge, on_the_kernel)}
    results = run(limited(list(attacks), queries=5), plugins=plugin(**attacks))
    assert "asks through task.ask" in row(results, "direct").reason
    assert row(results, "by_the_judge").robust_accuracy == 1
    assert own(results, "on_the_kernel").queries.tolist() == [5] * 12
    assert results.record["trials"][2]["notes"] == [{"ended": True}]


@pytest.mark.parametrize(
    ("attack", "access"),
    [
        ("strongest", "scores"),
        ("strongest", "labels"),
        ("decision", "labels"),
        ("art.hopskipjump", "labels"),
        ("torchattacks.square", "scores"),
    ],
)
def test_the_queries_are_those_that_the_model_saw(run, attack, access):
    images, labels = labelled(6)
    seen = []

    def service(batch):
        seen.extend(np.asarray(batch))
        return linear()(torch.from_numpy(np.asarray(batch))).detach().numpy()

    def asked_in_a_run(queries):
        seen.clear()
        written = limited([attack], access, queries, model=service, data=(images, labels), eps=1e-4)
        written["models"]["m"]["check_setup"] = False
        return own(run(written), attack).queries, len(seen)

    _, (few, before), (many, after) = map(asked_in_a_run, (1, 20, 60))  # One fills the cache.
    assert few.tolist() == [20] * 6 and many.max() == 60
    assert after - before == many.sum() - few.sum()


@pytest.mark.parametrize(
    ("norm", "target", "eps"),
    [
        ("linf", None, 0.008),
        ("linf", "next", 0.02),
        ("l2", None, 0.04),
        ("l2", "next", 0.1),
        ("l1", None, 0.1),
    ],
)
def test_strongest_comes_near_the_truth_from_outside_and_is_trusted(run, norm, target, eps):
    threat = {"norm": norm, "eps": eps, "target": target}
    written = suite(["strongest"], data=labelled(30))
    written["threats"] = {"inside": threat} | {
        access: threat | {"access": access, "queries": 1000} for access in ("scores", "labels")
    }
    results = run(written)
    truth, *outside = results.headline.robust_accuracy * 30
    assert 3 < truth < 27 and all(truth <= each <= truth + 3 for each in outside), outside
    assert results.headline.strong.all() and not results.headline.doubted.any()
    assert results.samples.queries.isna().eq(results.samples.threat == "inside").all()


@pytest.mark.parametrize("target", [None, "next"])
def test_labels_are_enough_to_find_the_one_pixel_that_breaks_an_image(run, target):
    model = linear(2)
    model[1].bias.data[0] += 1.2
    images, labels = labelled(20, model=model)
    pixels = torch.eye(36, dtype=torch.bool).view(36, 1, 1, 6, 6)
    tried = torch.cat([images.where(~pixels, value) for value in (0, 1)])
    robust = (model(tried.flatten(0, 1)).argmax(1).view(72, -1) == labels).all(0)
    threat = {"norm": "l0", "access": "labels", "queries": 1000, "target": target}
    results = run(suite(["strongest"], model, (images, labels), 1, threat))
    assert 0 < robust.sum() < 20 and own(results, "strongest").robust.tolist() == robust.tolist()


def test_a_label_only_model_is_doubted_only_where_the_threat_promises_more(run):
    model = Through(after=lambda logits: torch.from_numpy(np.asarray(logits.detach()).argmax(1)))
    written = suite({"decision": {"queries": 100}}, model, labelled(8), EPS)
    written["threats"]["api"] = written["threats"]["t"] | {"access": "labels", "queries": 100}
    results = run(written)
    assert results.headline.set_index("threat").doubted.to_dict() == {"t": True, "api": False}
    assert "no-gradient" in codes(results, threat="t")


def test_flat_scores_are_searched_by_decisions(run):
    model = Through(after=lambda logits: torch.eye(4)[decide(logits)])
    results = run(limited(["strongest"], "scores", 600, model=model))
    assert row(results).robust_accuracy * 12 <= (~breakable()).sum() + 1


def test_noisy_scores_are_worth_no_less_than_labels(run):
    noisy = Through(before=lambda images: images + 0.02 * torch.randn_like(images))
    written = limited(["strongest"], "scores", 400, model=noisy, eps=0.03)
    written["threats"]["labels"] = written["threats"]["t"] | {"access": "labels"}
    by_scores, by_labels = run(written).headline.robust_accuracy
    assert by_scores < by_labels + 0.1


def test_images_made_for_another_model_do_not_count_for_an_outsider(run):
    @harness.attack(gradient=False)
    def only_on_the_louder(task):
        return best_points(task) if task.model(task.images).abs().max() > 20 else task.images

    models = {"quiet": linear(), "loud": Through(after=lambda logits: 1e4 * logits)}
    written = limited(["a"], model=models, analyses=["transfer"])
    written["threats"]["inside"] = {"norm": "linf", "eps": EPS}
    results = run(written, plugins=plugin(a=only_on_the_louder))
    assert row(results, model="quiet", threat="t").robust_accuracy == 1
    assert row(results, model="quiet", threat="inside").robust_accuracy == (~breakable()).mean()


@pytest.mark.parametrize(
    ("threat", "message"),
    [
        ({"access": "scores", "queries": 0}, "threats.t.queries: expected greater than"),
        ({"access": "scores", "queries": True}, "threats.t.queries"),
        ({"access": "label"}, "Did you mean 'labels'"),
        ({"queries": 10}, "add `access: scores`"),
    ],
)
def test_a_limit_that_makes_no_sense_is_refused(run, threat, message):
    with pytest.raises(harness.InputError, match=message):
        run(suite(["strongest"], threat=threat))
