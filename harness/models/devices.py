"""Fixed rules for what suits a device. Nothing here looks at a clock."""

import logging
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from harness.models.classifier import Profile
from harness.models.precision import full_precision
from harness.models.recurrent import differentiable_rnns
from harness.records.errors import InputError, unknown

# On a CPU the largest activation of a batch should stay in cache; on a GPU, only in memory.
ACTIVATION_BYTES = {"cpu": 2**22, "cuda": 2**28}
# Fetching a weight from memory is lost among this many multiplications by it.
WEIGHT_USES = 2048
REPEATABLE_CUDNN = {"enabled": True, "benchmark": False, "deterministic": True}

logger = logging.getLogger("harness")


def choose_device(name: str = "auto", turn: int | None = None) -> torch.device:
    """`auto` is the first that works of CUDA, Apple's MPS and the CPU.

    Processes that share a machine's GPUs give their `turn`, and each starts at another.
    """
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    mps = ["mps"] * torch.backends.mps.is_available()
    valid = ["auto", *["cuda"] * bool(gpus), *gpus, *mps, "cpu"]
    if name not in valid:
        raise InputError(unknown("or absent device", name, valid))
    own_gpu = gpus[turn % len(gpus)] if gpus and turn is not None else "cuda"
    if name != "auto":
        name = own_gpu if name == "cuda" else name
        if fault := _fault_of(name):
            raise InputError(
                f"torch {torch.__version__} cannot use the device '{name}': {fault}. "
                "Install a build of torch that suits it and its driver, or give --device cpu"
            )
        return torch.device(name)
    faults: dict[str, str] = {}
    for each in dict.fromkeys([*[own_gpu] * bool(gpus), *gpus, *mps, "cpu"]):
        if not (fault := _fault_of(each)):
            break
        faults.setdefault(fault, each)
    for fault, unusable in faults.items():
        logger.warning(
            "Using %s, as torch %s cannot use %s: %s", each, torch.__version__, unusable, fault
        )
    return torch.device(each)


def _fault_of(name: str) -> str | None:
    """Runs a kernel, since torch also lists GPUs that its build or the driver does not support."""
    try:
        torch.ones(1, device=name).add(1).item()
    except Exception as error:
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None


def wait_for(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def steps_between_checks(device: torch.device) -> int:
    """Asking which images are done makes the host wait for a GPU, so there it is asked rarely."""
    return 1 if device.type == "cpu" else 4


def copy_where(
    chosen: Tensor, source: Tensor, target: Tensor, places: Tensor | None = None
) -> None:
    """Copies the `chosen` images to their `places` in `target`, without making a GPU name them."""
    places = torch.arange(len(source), device=source.device) if places is None else places
    if target.is_cpu:  # Where few are chosen, this skips most of the memory.
        rows = chosen.nonzero()[:, 0]
        if not len(rows):
            return
        if len(rows) < len(source):
            places, source = places.index_select(0, rows), source.index_select(0, rows)
    else:
        source = source.where(chosen.view(-1, 1, 1, 1), target[places])
    target.index_copy_(0, places, source)


def batch_size(device: torch.device, profile: Profile, value_bytes: int = 4) -> int:
    """Where weights outweigh activations, each batch should make good use of fetching them."""
    activation, weights = profile.largest_activation, profile.weights
    fitting = ACTIVATION_BYTES.get(device.type, 2**26) // (value_bytes * activation)
    reusing = WEIGHT_USES * weights // max(1, profile.multiplications)
    most = max(fitting, min(reusing, weights // (4 * activation)), 8)
    return min(1 << (most.bit_length() - 1), 512)


def has_fast_bfloat16(device: torch.device) -> bool:
    """By private names on a CPU, since torch 2.6 lacks `torch.cpu.get_capabilities`.

    oneDNN has the last word, so `ONEDNN_MAX_CPU_ISA=AVX2` turns it off.
    """
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    has_instructions = torch.cpu._is_avx512_bf16_supported()
    return bool(has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported())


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

    Also leaves any autocast or inference mode that the caller is in, and lets gradients through
    cuDNN's recurrent layers. Afterwards every flag is as it was.
    """
    with ExitStack() as undo:
        undo.enter_context(full_precision())
        # Not by `cudnn.flags`, which fails once the user has set an `fp32_precision`.
        for flag, value in REPEATABLE_CUDNN.items():
            undo.callback(setattr, torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))
            setattr(torch.backends.cudnn, flag, value)
        _leave_autocast(undo)
        undo.enter_context(torch.inference_mode(False))
        if device.type == "cuda":
            # So that a bare `.cuda()` in a model or a library means this device.
            undo.enter_context(torch.cuda.device(device))
            undo.enter_context(differentiable_rnns())
        yield


def _leave_autocast(undo: ExitStack) -> None:
    # Inside any autocast block, even a disabled one, torch never clears its cache of cast weights,
    # and training would use its first weights for ever. So no such block is opened here.
    casting = {kind: torch.is_autocast_enabled(kind) for kind in ("cpu", "cuda")}
    caching = torch.is_autocast_cache_enabled()
    undo.callback(torch.set_autocast_cache_enabled, caching)
    torch.set_autocast_cache_enabled(caching and not any(casting.values()))
    for kind, enabled in casting.items():
        undo.callback(torch.set_autocast_enabled, kind, enabled)
        torch.set_autocast_enabled(kind, False)
