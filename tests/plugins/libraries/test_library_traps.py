"""What the libraries get wrong when called naively, and the wrappers get right."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import tqdm.auto
from library_cases import attacked, broken, digits, skip_reason, task_for
from torch import nn

import warm
from harness import hookimpl
from harness.search import Classifier, decide, seeded
from harness_libraries.art.bridge import build, evasion, generate
from harness_libraries.art.starts import far_side

torchattacks = pytest.importorskip("torchattacks")

PGDS = ["art.pgd", "torchattacks.pgd"]
QUICK = {"torchattacks.square": {"n_queries": 20}, "art.pgd": {"num_random_init": 1}}


@pytest.mark.parametrize("name", [*PGDS, "torchattacks.mifgsm", "art.jsma", "art.hopskipjump"])
def test_targets_are_reached_and_not_fled(name):
    task = task_for("l0" if "jsma" in name else "linf", "targeted", eps=0.5)
    options = {"art.hopskipjump": {"max_iter": 2}}
    found = attacked(name, task, **options.get(name, {}))
    assert torch.equal(decide(task.model.predict(found)), task.targets)


@pytest.mark.parametrize("name", ["art.jsma", "art.boundary"])
def test_attacks_that_are_targeted_by_default_follow_an_untargeted_threat(name):
    task = task_for("l0" if "jsma" in name else "l2")
    options = {"max_iter": 3} if "boundary" in name else {}
    assert broken(task, attacked(name, task, **options)) == 4


@pytest.mark.parametrize(
    "name", [*PGDS, "torchattacks.apgd", "torchattacks.square", "torchattacks.autoattack"]
)
def test_randomness_comes_from_the_suite_s_seed(name):
    task, options = task_for(), QUICK.get(name, {})
    first, again, other = (attacked(name, task, seed, **options) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_a_run_leaves_the_global_generators_and_the_model_alone(run, tmp_path, monkeypatch):
    class Flipped(nn.Sequential):
        def forward(self, images):
            return -super().forward(images)

    network, images, labels = digits(channels=1)
    mine = Flipped(nn.Flatten(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    mine.load_state_dict({k: -v if k[0] == "3" else v for k, v in network.state_dict().items()})
    np.savez(tmp_path / "data.npz", x_test=images[:8], y_test=labels[:8])

    class Plugin:
        @staticmethod
        @hookimpl
        def harness_models():
            return {"mine": lambda data: mine}

    suite = {
        "data": {"use": "npz", "path": str(tmp_path / "data.npz")},
        "models": ["mine"],
        "threats": {"t": {"norm": "linf", "eps": 0.3}},
        "attacks": {"art.pgd": {"num_random_init": 1}, "torchattacks.apgd": None},
    }
    monkeypatch.setattr(torch, "save", lambda *_, **__: pytest.fail("weights were written"))
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    results = run(suite, plugins=[Plugin])
    # Had ART bypassed the forward of a Sequential, it would have climbed the wrong way.
    assert list(results.summary.robust_accuracy) == [0, 0, 0]
    assert all(each.grad is None and each.requires_grad for each in mine.parameters())
    assert torch.equal(torch.get_rng_state(), before[0])
    assert (np.random.get_state()[1] == before[1]).all()


@pytest.mark.parametrize("name", PGDS)
@pytest.mark.parametrize("eps", [0.01, 0.3])
def test_the_step_scales_with_the_budget(name, eps):
    task = task_for(eps=eps)
    options = {"max_iter": 10} if name == "art.pgd" else {"random_start": False}
    found = attacked(name, task, **options)
    assert task.norm.size(found - task.images).tolist() == pytest.approx([eps] * 4, rel=1e-4)
    assert task.notes["reach"] == pytest.approx(2.5)


def test_a_step_that_the_user_sets_is_kept():
    task = task_for()
    found = attacked("torchattacks.bim", task, alpha="1/255", steps=3)
    assert float((found - task.images).abs().max()) == pytest.approx(3 / 255, rel=1e-4)


@pytest.mark.parametrize("classes", [4, 14])
@pytest.mark.parametrize(
    ("name", "norm"),
    [
        ("torchattacks.apgdt", "linf"),
        ("torchattacks.autoattack", "linf"),
        ("art.deepfool", "l2"),
        ("art.autoattack", "linf"),
    ],
)
def test_the_class_count_is_the_model_s(name, norm, classes):
    labels = digits(classes=classes)[2]
    task = task_for(norm, rows=(labels == classes - 1).nonzero()[:4, 0], eps=0.5, classes=classes)
    assert broken(task, attacked(name, task)) == 4


def test_jsma_does_not_assume_ten_classes():
    task = task_for("l0", rows=slice(4), classes=4)
    with pytest.raises(IndexError):
        torchattacks.JSMA(digits(classes=4)[0])(task.images, task.labels)
    assert broken(task, attacked("torchattacks.jsma", task, gamma=0.5)) > 0


def test_a_loss_that_reads_label_and_target_gets_both():
    task = task_for(goal="targeted")
    naive = torchattacks.UPGD(digits()[0], 0.3, 0.075, loss="dlr")
    naive.set_mode_targeted_by_label()
    assert broken(task, naive(task.images, task.targets)) == 0
    assert broken(task, attacked("torchattacks.upgd", task, loss="dlr")) > 0


@pytest.mark.parametrize(
    ("name", "shape", "options", "reason"),
    [
        ("torchattacks.tifgsm", {"channels": 1}, {}, "3 channels"),
        ("torchattacks.apgdt", {"classes": 3}, {}, "at least 4 classes"),
        ("torchattacks.apgd", {"classes": 2}, {"loss": "dlr"}, "at least 3 classes"),
        ("art.autoattack", {"classes": 2}, {}, "at least 3 classes"),
        ("torchattacks.difgsm", {"width": 4}, {}, "square images, found 8×4"),
    ],
)
def test_an_attack_is_skipped_where_its_assumptions_fail(name, shape, options, reason):
    assert reason in skip_reason(name, task_for(**shape), **options)
    assert skip_reason(name, task_for(), **options) is None


@pytest.mark.parametrize(
    ("name", "method", "options", "goal"),
    [
        ("cw", "CW", {"c": 100, "lr": 0.2}, "untargeted"),
        ("eaden", "EADEN", {"binary_search_steps": 4}, "targeted"),
    ],
)
def test_masking_with_zeros_survives_log_softmax(name, method, options, goal):
    task = task_for("l2", goal, then=nn.LogSoftmax(1))
    naive = getattr(torchattacks, method)(task.model.module, **options)
    if task.targeted:
        naive.set_mode_targeted_by_label()
    direct = naive(task.images, task.goals)
    assert broken(task, attacked(f"torchattacks.{name}", task, **options)) > broken(task, direct)


@pytest.mark.parametrize(("name", "norm"), [("art.apgd", "linf"), ("art.simba", "l2")])
def test_art_gets_logits_or_probabilities_as_it_demands(name, norm):
    for then in (None, nn.Softmax(1)):
        task = task_for(norm, then=then)
        assert broken(task, attacked(name, task)) == 4


def test_art_attacks_the_labels_and_not_its_own_guesses():
    task = task_for(eps=0.05)
    mislabelled = replace(task, labels=(task.labels + 1) % 10)
    loss = nn.functional.cross_entropy
    found = attacked("art.fgsm", mislabelled)
    before, after = (loss(task.model(each), mislabelled.labels) for each in (task.images, found))
    assert after > before


def test_an_attack_that_fails_is_not_a_success():
    class Stubborn(nn.Module):
        def forward(self, images):
            return torch.eye(3)[0] + 0 * images.flatten(1)[:, :3]

    task = task_for("l2")
    task = replace(task, model=Classifier.of(Stubborn(), task.images), labels=task.labels * 0)
    for name in ("art.cw", "torchattacks.cw", "art.hopskipjump", "art.geoda"):
        assert broken(task, attacked(name, task)) == 0
    assert task.notes["images_without_a_start"] == 4


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize(("norm", "order"), [("l2", 2), ("linf", np.inf)])
def test_geoda_gives_the_librarys_images_and_writes_no_file(norm, order, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = task_for(norm)
    options = {"max_iter": 500, "bin_search_tol": 0.001, "sub_dim": 5, "batch_size": 64}
    found = attacked("art.geoda", task, seed=0, **options)
    assert not list(tmp_path.iterdir())

    monkeypatch.setattr(np, "mat", np.asmatrix, raising=False)
    method = build("GeoDA", task, {"norm": order, "verbose": False, **options})
    with seeded(0):
        starts = iter(far_side(task)[0].numpy()[:, None])
        monkeypatch.setattr(method, "_find_random_adversarial", lambda x, y: next(starts))
        assert torch.allclose(found, generate(method, task), atol=1e-5)
    assert broken(task, found) > 0


def test_brendel_bethge_draws_no_bar_and_gives_tqdm_back(monkeypatch, capsys):
    def failing(self, x, **_):
        """Stands in for the real one, which compiles for 20 seconds."""
        from tqdm.auto import trange

        raise RuntimeError(f"after {len(list(trange(3)))} steps")

    pytest.importorskip("numba")
    monkeypatch.setattr(evasion().BrendelBethgeAttack, "__init__", _only_estimator)
    monkeypatch.setattr(evasion().BrendelBethgeAttack, "generate", failing)
    before = tqdm.auto.trange
    with pytest.raises(RuntimeError, match="after 3 steps"):
        attacked("art.brendel-bethge", task_for("l2"))
    assert tqdm.auto.trange is before and capsys.readouterr() == ("", "")


def _only_estimator(attack, estimator, **_):
    evasion().BrendelBethgeAttack.__base__.__init__(attack, estimator=estimator)


def test_importing_art_keeps_the_program_s_logging(tmp_path):
    script = f"""
import logging, sys
from harness_libraries.art.bridge import evasion
assert "art" not in sys.modules
logging.basicConfig(filename={str(tmp_path / "log")!r}, filemode="w")
evasion()
logging.error("still here")
"""
    warm.output_of("-c", script)
    assert "still here" in (tmp_path / "log").read_text()
