"""The device that `HARNESS_TEST_DEVICE` names, or else a mock GPU, and a count of its waits."""

import os
import warnings
from contextlib import contextmanager

import pytest
import torch

NAME = os.environ.get("HARNESS_TEST_DEVICE")
if NAME:
    DEVICE = torch.empty(0, device=NAME).device  # With its index, as tensors have it.
else:
    import mock_gpu

    DEVICE = mock_gpu.DEVICE


@contextmanager
def counting_waits():
    """Gives a function that says how often the host has waited for the device."""
    if not NAME:
        yield mock_gpu.waits.total
        return
    if DEVICE.type != "cuda":
        pytest.skip("only CUDA says when the host waits for it")
    with warnings.catch_warnings(record=True, action="always") as said:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield lambda: sum("called a synchronizing" in str(each.message) for each in said)
        finally:
            torch.cuda.set_sync_debug_mode("default")
