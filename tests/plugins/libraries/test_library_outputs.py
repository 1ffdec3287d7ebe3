"""Each library attack does as well on any form of a model's outputs as on its plain logits."""

import pytest
import torch
from library_cases import OPTIONS, ROWS, Applied, attacked, broken, digits, skip_reason, task_for

from harness.search import seeded

torchattacks = pytest.importorskip("torchattacks")
pytest.importorskip("pyautoattack")

FORMS = {
    10: {
        "log-softmax": lambda logits: logits.log_softmax(1),
        "softmax": lambda logits: logits.softmax(1),
        "lowered": lambda logits: logits - 100,
        "raised": lambda logits: logits + 100,
    },
    2: {"one logit": lambda logits: logits[:, 1:] - logits[:, :1]},
}
BUDGETS = {10: 0.3, 2: 0.6}
LOSSES = [
    *(
        (f"art.{name}", {"loss_type": "difference_logits_ratio"})
        for name in ("apgd", "acg", "reacg")
    ),
    ("torchattacks.apgd", {"loss": "dlr"}),
    ("torchattacks.square", {"loss": "ce"}),
    ("torchattacks.upgd", {"loss": "dlr"}),
    ("torchattacks.upgd", {"loss": "margin"}),
]
QUICKER = {
    **{key: {"max_iter": 10} for key in ("art.bim", "art.pgd", "art.mim")},
    "art.deepfool": {"max_iter": 20},
    "art.pixel": {"max_iter": 2},
    "art.simba": {"max_iter": 40, "epsilon": 1},
    "art.zoo": {"max_iter": 5, "learning_rate": 0.3},
}
# Brendel and Bethge's attack takes 20 seconds to compile.
CASES = [
    pytest.param(name, options, goal, id="-".join([name, *options.values(), goal]))
    for name, options in [*((name, {}) for name in ROWS if name != "art.brendel-bethge"), *LOSSES]
    for goal in ROWS[name].goals
]


@pytest.mark.parametrize("classes", FORMS)
@pytest.mark.parametrize(
    ("name", "options", "goal"), [*CASES, pytest.param("autoattack", {}, "untargeted")]
)
def test_the_form_of_the_outputs_does_not_matter(name, options, goal, classes):
    norm = ROWS[name].norms[0] if name in ROWS else "linf"
    options = OPTIONS.get(name, {}) | QUICKER.get(name, {}) | options
    shape = {"classes": classes, "channels": 3 if "ifgsm" in name or name == "art.universal" else 1}
    eps = BUDGETS[classes] if norm == "linf" else None

    def successes(convert):
        task = task_for(norm, goal, eps=eps, then=convert and Applied(convert), **shape)
        return skip_reason(name, task, **options) or broken(task, attacked(name, task, **options))

    plain = successes(None)
    found = {form: successes(convert) for form, convert in FORMS[classes].items()}
    if isinstance(plain, str):
        assert plain.endswith("classes, found 2")
        assert set(found.values()) == {plain}
    else:
        assert plain > 0
        assert min(found.values()) >= max(plain - 1, 1), (plain, found)


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [("cw", "CW", {"c": 100, "lr": 0.2}), ("jitter", "Jitter", {}), ("jsma", "JSMA", {})],
)
def test_ordinary_logits_reach_the_attacks_that_a_shift_would_change(name, method, options):
    task = task_for(ROWS[f"torchattacks.{name}"].norms[0], channels=1)
    budget = {"eps": 0.3, "alpha": 0.075} if name == "jitter" else {}
    direct = getattr(torchattacks, method)(digits(channels=1)[0], **options, **budget)
    with seeded(1):
        expected = direct(task.images, task.labels)
    torch.testing.assert_close(attacked(f"torchattacks.{name}", task, 1, **options), expected)


@pytest.mark.parametrize("name", ["art.pgd", "torchattacks.pgd"])
@pytest.mark.parametrize(
    "disguise", [lambda logits: 1000 * logits, lambda logits: (1000 * logits).softmax(1)]
)
def test_saturated_outputs_still_blind_plain_pgd(name, disguise):
    task = task_for(eps=0.2, then=Applied(disguise))
    assert broken(task, attacked(name, task)) == 0
    assert broken(task, attacked(name, task_for(eps=0.2))) == 4


def test_a_class_that_is_ruled_out_spoils_no_other():
    def without_the_last(logits):
        return logits.log_softmax(1).index_fill(1, torch.tensor(9), -torch.inf)

    task = task_for("l2", then=Applied(without_the_last))
    assert broken(task, attacked("torchattacks.cw", task, c=100, lr=0.2)) == 4
    assert broken(task, attacked("art.deepfool", task)) == 4


@pytest.mark.parametrize("name", ["deepfool", "sparsefool"])
def test_a_model_without_a_slope_gets_its_clean_images_back(name):
    task = task_for("l2", then=Applied(torch.round))
    assert torchattacks.DeepFool(task.model.module)(task.images, task.labels).isnan().any()
    assert torch.equal(attacked(f"torchattacks.{name}", task), task.images)
