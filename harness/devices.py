"""Fixed rules for what suits a device. Nothing here looks at a clock."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from harness.errors import InputError, unknown

# On a CPU the largest activation of a batch should stay in cache; on a GPU, only in memory.
ACTIVATION_BYTES = {"cpu": 2**22, "cuda": 2**28}


def choose_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA, then Apple's MPS, then the CPU."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda"] * bool(present) + present + ["mps"] * torch.backends.mps.is_available()
    present.append("cpu")
    if name not in ("auto", *present):
        raise InputError(unknown("or absent device", name, ["auto", *present]))
    return torch.device(present[0] if name == "auto" else name)


def wait_for(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def steps_between_checks(device: torch.device) -> int:
    """Asking which images are done makes the host wait for a GPU, so there it is asked rarely."""
    return 1 if device.type == "cpu" else 4


def copy_where(chosen: Tensor, source: Tensor, target: Tensor) -> None:
    """Copies the `chosen` images into `target`, without asking a GPU which ones they are."""
    if target.is_cpu:  # Where few are chosen, this skips most of the memory.
        rows = chosen.nonzero()[:, 0]
        target.index_copy_(0, rows, source.index_select(0, rows))
    else:
        torch.where(chosen.view(-1, 1, 1, 1), source, target, out=target)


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
def repeatable_float32(device: torch.device) -> Iterator[None]:
    """Turns off TF32 and the choice of kernels by stopwatch, which GPUs use by default.

    Also leaves any autocast or inference mode that the caller is in.
    """
    precision, caching = torch.get_float32_matmul_precision(), torch.is_autocast_cache_enabled()
    casting = {kind: torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda")}
    torch.set_float32_matmul_precision("highest")
    # Inside any autocast block, even a disabled one, torch never clears its cache of cast weights,
    # and training would use its first weights for ever. So no such block is opened here.
    torch.set_autocast_cache_enabled(caching and not any(casting.values()))
    for kind in casting:
        torch.set_autocast_enabled(kind, False)
    try:
        with (
            torch.backends.cudnn.flags(True, False, deterministic=True, allow_tf32=False),
            torch.inference_mode(False),
            # So that a bare `.cuda()` in a model or a library means this device.
            torch.cuda.device(device if device.type == "cuda" else -1),
        ):
            yield
    finally:
        torch.set_float32_matmul_precision(precision)
        torch.set_autocast_cache_enabled(caching)
        for kind, enabled in casting.items():
            torch.set_autocast_enabled(kind, enabled)
