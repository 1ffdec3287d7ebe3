import numpy as np
import pytest

import harness
from toys import boundary_distances, labelled, linear, plugin, row, suite

THREATS = {
    "box": {"norm": "linf", "eps": [0.008, 0.05]},
    "ball": {"norm": "l1", "eps": 0.1},
    "aimed": {"norm": "l2", "eps": 0.1, "target": "next"},
}


def with_union(attacks=("pgd",), **union):
    written = suite(attacks, data=labelled(200, wrong=3))
    union = {"use": "union", "of": {"box": 0.008, "ball": 0.1}} | union
    return written | {"threats": {"any": union, **THREATS}}


def test_each_image_gets_its_worst_case_at_no_cost(run):
    written = with_union(["strongest"])
    run(written | {"threats": THREATS})
    gate = {"model": "m", "threat": "any", "eps": 1, "robust_accuracy_at_least": 0.9}
    results = run(written | {"expect": [gate]})
    images = labelled(200)[0]
    box, ball = (
        boundary_distances(linear(), images, norm)[3:] > eps
        for norm, eps in [("linf", 0.008), ("l1", 0.1)]
    )
    assert (box & ~ball).any() and (ball & ~box).any()
    rows = results.samples[results.samples["threat"] == "any"]
    assert rows.robust.tolist() == [0] * 3 + (box & ball).tolist()
    assert rows.distance[rows.success].max() <= 1
    assert row(results, threat="any").eps == 1 and results.exit_status == 1
    assert results.record["units"]["computed"] == 0


def test_it_is_only_as_good_as_its_weakest_member(run):
    @harness.attack(norms=["linf"], strong=True)
    def thorough(task):
        task.model(task.images.clone().requires_grad_()).sum().backward()
        return task.images

    @harness.attack(norms=["linf", "l1"])
    def crashes(task):
        assert task.threat.name != "l1"
        return task.images

    def union(*attacks):
        results = run(with_union(attacks), plugins=plugin(thorough=thorough, crashes=crashes))
        return row(results, threat="any"), row(results, threat="box", eps=0.008)

    united, box = union("thorough", "pgd")
    assert box.strong and not united.strong and united.status == "ok"
    united, box = union("pgd", "crashes")
    assert (united.status, united.reason) == ("failed", "no figure under ball")
    assert np.isnan(united.robust_accuracy) and united.upper_bound <= box.robust_accuracy
    assert union("thorough")[0].status == "skipped"


def test_a_doubt_about_a_member_doubts_it(run):
    class Doubts(harness.Analysis):
        def tables(self, results, measured):
            finding = harness.reporting.Finding("m", "pgd", "odd", "serious", "", "ball")
            return {"findings": harness.reporting.findings_table([finding])}

    class Plugin:
        @harness.hookimpl
        def harness_analyses(self):
            return {"doubts": Doubts}

    assert row(
        run(with_union() | {"analyses": ["doubts"]}, plugins=[Plugin()]), threat="any"
    ).doubted


@pytest.mark.parametrize(
    ("union", "message"),
    [
        ({"of": {"boxx": 0.008}}, "threats.any.of: unknown threat 'boxx'. Did you mean 'box'"),
        ({"of": {"box": 0.03}}, "unknown eps of box '0.03'"),
        ({"of": {"any": 1}}, "is a union too"),
        ({"of": {}}, "threats.any.of"),
        ({"of": {"box": 0.008, "aimed": 0.1}}, "the same `target`"),
        ({"eps": 2}, "takes its budgets"),
        ({"access": "labels"}, "takes its budgets"),
    ],
)
def test_a_union_that_makes_no_sense_is_refused(run, union, message):
    with pytest.raises(harness.InputError, match=message):
        run(with_union(**union))
