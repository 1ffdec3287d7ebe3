import subprocess
import sys
from pathlib import Path

import pytest
import torch

from harness import InputError
from harness.devices import choose_device, repeatable_float32


def test_on_a_mock_gpu():
    checks = Path(__file__).with_name("on_mock_gpu.py")
    done = subprocess.run([sys.executable, "-m", "pytest", checks], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("gpus", "apple", "expected"), [(2, True, "cuda"), (0, True, "mps"), (0, False, "cpu")]
)
def test_auto_picks_cuda_then_mps_then_the_cpu(gpus, apple, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: apple)
    assert choose_device().type == expected
    with pytest.raises(InputError, match="absent device 'cuda:2'"):
        choose_device("cuda:2")


def test_tf32_is_off_in_a_run_and_back_on_after_it():
    def tf32():
        return torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32

    torch.set_float32_matmul_precision("high")
    try:
        with repeatable_float32(torch.device("cpu")):
            assert tf32() == (False, False)
        assert tf32() == (True, True)
    finally:
        torch.set_float32_matmul_precision("highest")
