"""Every row of both tables: it is complete, matches its library, and works through the judge."""

import inspect
import pickle
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from library_cases import OPTIONS, ROWS, attacked, broken, configured, skip_reason, task_for

import harness
from harness_libraries.art.bridge import evasion
from harness_libraries.art.table import ART
from harness_libraries.signatures import parameters
from harness_libraries.torchattacks.table import TORCHATTACKS

# Under L1 these put every step into the one steepest value, where the box stops them.
STUCK_UNDER_L1 = {"art.fgsm", "art.pgd", "art.mim", "art.universal", "art.targeted-universal"}
NOT_FOR_IMAGE_CLASSIFIERS = {
    *("CarliniWagnerASR", "ImperceptibleASR", "ImperceptibleASRPyTorch", "MalwareGDTensorFlow"),
    *("AdversarialTexturePyTorch", "FrameSaliencyAttack", "OverTheAirFlickeringPyTorch"),
    *("DPatch", "RobustDPatch", "OverloadPyTorch", "SNAL"),
}


def library_module(library):
    return evasion() if library is ART else pytest.importorskip("torchattacks")


@pytest.mark.parametrize("library", [ART, TORCHATTACKS], ids=lambda each: each.module)
def test_the_table_accounts_for_every_class_of_the_library(library):
    def without_framework(name):
        return name.removesuffix("Numpy").removesuffix("PyTorch").removesuffix("TensorFlowV2")

    exported = {name for name, _ in inspect.getmembers(library_module(library), inspect.isclass)}
    listed = {name for row in library.rows.values() for name in row.class_names}
    left = set(map(without_framework, exported - NOT_FOR_IMAGE_CLASSIFIERS))
    assert left <= set(map(without_framework, listed))
    assert listed - exported <= {"BrendelBethgeAttack"}  # Exported only beside numba.


@pytest.mark.parametrize("library", [ART, TORCHATTACKS], ids=lambda each: each.module)
def test_parameters_read_from_source_are_those_of_the_imported_class(library):
    module = library_module(library)
    for row in library.rows.values():
        for name in row.class_names if not row.unavailable else ():
            if hasattr(module, name):
                real = list(inspect.signature(getattr(module, name)).parameters.values())[1:]
                read = parameters(library.module, library.attacks_folder, name)
                assert list(read) == [each.name for each in real]
                assert all(read[each.name] in (None, each.default) for each in real)
                claimed = {*row.from_suite, *row.scaled, *row.defaults, *(row.step or ())}
                assert claimed <= set(read), name


@pytest.mark.parametrize(
    ("name", "norm", "goal"),
    [(n, norm, goal) for n, row in ROWS.items() for norm in row.norms for goal in row.goals],
)
def test_each_mode_keeps_the_threat_and_breaks_images(name, norm, goal, capsys):
    if name == "art.brendel-bethge":
        pytest.skip(
            "its compilation takes 20 seconds a norm; benchmarks/library_attacks.py runs it"
        )
    task = task_for(norm, goal)
    found = attacked(name, task, **OPTIONS.get(name, {}))
    assert broken(task, found) > 0 or (norm == "l1" and name in STUCK_UNDER_L1)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", sorted(set(ROWS) - {"art.brendel-bethge"}))
def test_a_single_image_and_the_same_seed_give_the_same_result(name):
    row = ROWS[name]
    task = task_for(row.norms[0], row.goals[0], rows=slice(10, 11))
    first, again = (attacked(name, task, **OPTIONS.get(name, {})) for _ in range(2))
    assert torch.equal(first, again)


@pytest.mark.parametrize("name", ["art.fgsm", "torchattacks.pgd", "torchattacks.sparsefool"])
def test_wrapped_attacks_pass_the_authors_kit(name, attack_contract):
    attack_contract(name, **{"steps": 1} if "sparse" in name else {})


@pytest.mark.parametrize("name", ["art.apgd", "torchattacks.autoattack"])
def test_a_wrapped_attack_reaches_workers(name):
    task = task_for()
    sent = pickle.loads(pytest.importorskip("cloudpickle").dumps(configured(name)))
    with harness.search.seeded(0):
        assert torch.allclose(sent(task), attacked(name, task, seed=0), atol=1e-6)


def suite_with(**attack):
    return {
        "data": {"use": "digits", "samples": 4},
        "models": {"m": {"use": "mlp", "train": {"epochs": 1}}},
        "threats": {"t": {"norm": "linf", "eps": 0.1}},
        "attacks": {"a": attack},
    }


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        ({"use": "art.pgd", "max_iters": 3}, "Did you mean 'max_iter'"),
        ({"use": "art.pgd", "max_iter": 0}, "greater than 0"),
        ({"use": "art.pgd", "eps": 0.3}, "takes this from each threat"),
        ({"use": "art.apgd", "loss_type": "cross-entropy"}, "Did you mean 'cross_entropy'"),
        ({"use": "torchattacks.apgdt", "n_classes": 3}, "unknown key 'n_classes'"),
        ({"use": "torchattacks.mifgsm", "steps": 2.5}, "valid integer"),
        ({"use": "torchattacks.pifgsm"}, "needs images of 3 channels, found 1"),
        ({"use": "torchattacks.gn"}, "noise has no bound"),
        ({"use": "art.laser"}, "draws a beam"),
    ],
)
def test_bad_entries_are_refused_with_the_cause(attack, message):
    with pytest.raises(harness.InputError, match=message):
        harness.check(suite_with(**attack))


def test_options_take_fractions_and_reals_where_the_default_is_whole():
    options = configured("torchattacks.cw", c=0.5, lr="1/20").as_written()
    assert options == {"use": "torchattacks.cw", "c": 0.5, "kappa": 0, "steps": 50, "lr": 0.05}


def test_a_missing_library_gets_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchattacks", None)
    with pytest.raises(harness.InputError, match=r"pip install 'torchattacks>=3\.5\.1'"):
        harness.check(suite_with(use="torchattacks.bim"))


def test_listing_imports_no_torch_and_checking_no_library():
    script = f"""
import sys, harness
from harness.components.registry import Registry
assert all(each.summary for each in Registry().components("attacks"))
assert "torch" not in sys.modules
for name in ("art.pgd", "torchattacks.pgd"):
    harness.check({suite_with(use="NAME")!r} | {{"attacks": [name]}})
assert not {{"art", "torchattacks"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("name", ["art.pixel", "torchattacks.onepixel"])
def test_a_budget_under_one_pixel_changes_nothing(name):
    task = task_for("l0", eps=0.5)
    assert torch.equal(attacked(name, task), task.images)


def test_a_large_model_gets_smaller_batches():
    task = task_for(rows=slice(10))
    sizes = []
    task.model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    task.model.profile = replace(task.model.profile, largest_activation=2**22)
    for name in ("art.fgsm", "torchattacks.fgsm"):
        attacked(name, task)
    assert max(sizes) == task.notes["batch_size"] == 4


def test_attacks_that_need_no_gradient_run_without_one():
    class Detached(torch.nn.Module):
        def forward(self, outputs):
            return outputs.detach()

    for name, row in ROWS.items():
        if not row.traits.get("gradient", True):
            task = task_for(row.norms[0], rows=slice(10, 12), then=Detached())
            assert not task.model.differentiable
            assert skip_reason(name, task) is None
            attacked(name, task, **OPTIONS.get(name, {}))


def test_sparse_threats_run_from_a_suite(run):
    suite = suite_with() | {
        "threats": {"l0": {"norm": "l0", "eps": [1, 20]}, "l1": {"norm": "l1", "eps": 10}},
        "attacks": ["torchattacks.sparsefool", "torchattacks.onepixel", "art.jsma"],
    }
    results = run(suite, overrides={"data.samples": 12})
    assert results.exit_status == 0
    one_pixel, twenty_pixels, l1 = results.headline.robust_accuracy
    assert twenty_pixels == 0 < one_pixel
    assert l1 < results.headline.clean_accuracy.min()
