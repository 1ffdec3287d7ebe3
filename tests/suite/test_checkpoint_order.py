"""What a pattern's files are taken to say about their training."""

import pytest

from harness.suite.checkpoint_order import runs_among


@pytest.mark.parametrize(
    ("files", "steps"),
    [
        ("loss1.00-epoch1.pt loss0.20-epoch5.pt loss0.08-epoch12.pt", [1, 5, 12]),
        ("epoch=0-step=100.ckpt epoch=0-step=200.ckpt epoch=1-step=300.ckpt", [100, 200, 300]),
        ("checkpoint-500/model.pt checkpoint-1000/model.pt", [500, 1000]),
        ("acc0.9-ep2/net.pt acc0.7-ep3/net.pt", [2, 3]),
        ("s1/model_9.pt s1/model_10.pt", [9, 10]),
        ("2.pth.tar 10.pth.tar", [2, 10]),
        ("epoch-0.pt epoch-1.pt best.pt", [0, 1]),
    ],
)
def test_files_are_ordered_by_their_epoch_or_step(files, steps):
    (run,) = runs_among(sorted(files := files.split()))
    assert run.files == files and run.steps == dict(zip(files, steps, strict=False))
    assert run.last == files[len(steps) - 1] and not run.notice


@pytest.mark.parametrize(
    ("files", "notice"),
    [
        ("s1/best.pt s2/best.pt s3/best.pt", "seeds: 3"),
        ("s1/epoch-9.pt s2/epoch-12.pt", "seeds: 2"),
        ("model_1/best.pt model_2/best.pt", "seeds: 2"),
        ("seed1.pt seed2.pt", "not known"),
        ("loss0.1.pt loss0.2.pt", "not known"),
        ("deep1.pt deep2.pt", "not known"),
        ("adv-epoch1.pt std-epoch2.pt", "not known"),
        ("ckpt1-epoch5.pt ckpt2-epoch5.pt", "not known"),
        ("best.pt last.pt", "not known"),
    ],
)
def test_no_order_is_guessed(files, notice):
    (run,) = runs_among(files.split())
    assert run.last is None and notice in run.notice


def test_each_folder_is_a_run():
    runs = runs_among(f"{folder}/step-{n}/net.pt" for folder in ("a", "b/c") for n in (1, 2))
    found = [(run.folder, run.last) for run in runs]
    assert found == [("a", "a/step-2/net.pt"), ("b/c", "b/c/step-2/net.pt")]
