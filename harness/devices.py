"""Fixed rules for what suits a device. Nothing here looks at a clock."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

# On a CPU the largest activation of a batch should stay in cache; on a GPU, only in memory.
ACTIVATION_BYTES = {"cpu": 2**22, "cuda": 2**28}


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def batch_size(device: torch.device, bytes_per_image: int) -> int:
    fitting = ACTIVATION_BYTES.get(device.type, 2**26) // bytes_per_image
    return min(1 << (max(fitting, 8).bit_length() - 1), 512)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def kind_of(device: torch.device) -> str:
    """Devices of one kind give the same results, so they may share a cache."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    features = [platform.machine(), torch.backends.cpu.get_cpu_capability()]
    return " ".join([device.type, *features, *["bfloat16"] * has_fast_bfloat16(device)])


def hardware(device: torch.device) -> dict[str, Any]:
    return {
        "device": kind_of(device),
        "threads": torch.get_num_threads(),
        "platform": platform.platform(),
    }


@contextmanager
def repeatable_float32() -> Iterator[None]:
    """Turns off TF32 and the choice of kernels by stopwatch, which GPUs use by default."""
    precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        with torch.backends.cudnn.flags(True, False, deterministic=True, allow_tf32=False):
            yield
    finally:
        torch.set_float32_matmul_precision(precision)
