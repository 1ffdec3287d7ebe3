from pathlib import Path

import pytest
import torch

import warm
from harness import InputError
from harness.execution.worker import own_device
from harness.models.devices import choose_device, has_fast_bfloat16, repeatable_float32


@pytest.mark.skipif(
    not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="this torch cannot have a device that is written in Python",
)
def test_on_a_mock_gpu():
    warm.output_of("-m", "pytest", *sorted(Path(__file__).parent.glob("*on_mock_gpu.py")))


NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040)"


@pytest.fixture
def machine(monkeypatch):
    """Gives torch GPUs. Each is None, or the error of any kernel on it."""

    def equip(gpus, apple=False):
        faults = {f"cuda:{index}": fault for index, fault in enumerate(gpus)}

        def ones(size, device):
            if fault := faults.get("cuda:0" if device == "cuda" else device):
                raise RuntimeError(
                    f"{fault}\nFor debugging consider passing CUDA_LAUNCH_BLOCKING=1"
                )
            return torch.zeros(size)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: apple)
        monkeypatch.setattr(torch, "ones", ones)

    return equip


@pytest.mark.parametrize(
    ("gpus", "apple", "expected"), [(2, True, "cuda"), (0, True, "mps"), (0, False, "cpu")]
)
def test_auto_picks_cuda_then_mps_then_the_cpu(gpus, apple, expected, machine, caplog):
    machine([None] * gpus, apple)
    assert str(choose_device()) == expected and not caplog.text
    with pytest.raises(InputError, match="absent device 'cuda:2'"):
        choose_device("cuda:2")


@pytest.mark.parametrize(
    ("gpus", "expected"), [([NO_KERNEL, None], "cuda:1"), ([OLD_DRIVER, OLD_DRIVER], "cpu")]
)
def test_auto_passes_over_a_gpu_that_torch_cannot_use(gpus, expected, machine, caplog):
    machine(gpus)
    assert str(choose_device()) == expected
    (warning,) = caplog.messages
    assert gpus[0] in warning and f"Using {expected}" in warning
    for name in ("cuda", "cuda:0"):
        with pytest.raises(InputError, match=rf"cannot use the device '{name}'.*--device cpu"):
            choose_device(name)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that really has no GPU")
def test_a_gpu_that_is_listed_and_does_not_start(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert choose_device().type != "cuda" and "cannot use cuda" in caplog.text


def test_workers_take_the_gpus_in_turn(machine):
    machine([None, None])
    names = "0", "1", "2", "SLURMCluster-4-1", "tcp://node:4001"
    for device in ("auto", "cuda"):
        assert [own_device(device, name).index for name in names] == [0, 1, 0, 1, 0]
    assert own_device("cuda:1", "0").index == 1
    machine([None, NO_KERNEL])
    assert own_device("auto", "1").index == 0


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


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="needs Linux's list of features")
def test_bfloat16_is_fast_on_the_processors_that_have_its_instructions():
    features = Path("/proc/cpuinfo").read_text().split()
    assert has_fast_bfloat16(torch.device("cpu")) == ("avx512_bf16" in features)
