"""After a call returns or raises, the caller's process is as it was."""

import json
import logging
import platform
import random
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import harness
import warm

RUDE_MODEL = """
import logging, os, random, sys, warnings
import numpy as np, torch

def build():
    import neighbour
    sys.path.append("somewhere")
    sys.path = sys.path + ["elsewhere"]
    warnings.filterwarnings("ignore")
    logging.root.addFilter(bool)
    torch.backends.mkldnn.enabled = False
    torch.backends.cuda.enable_flash_sdp(False)
    torch.set_flush_denormal(True)
    os.chdir(os.path.dirname(__file__))
    random.seed(1), np.random.seed(1), torch.manual_seed(1)
    torch.set_num_threads(torch.get_num_threads() + 1)
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.set_anomaly_enabled(True)
    torch.set_float32_matmul_precision("medium")
    torch.backends.cudnn.benchmark = True
    logging.basicConfig(level=logging.DEBUG, force=True, handlers=[logging.NullHandler()])
    logging.getLogger("the.callers").disabled = True
    logging.disable(logging.INFO)
    if os.path.exists("fail"):
        raise ValueError("no model today")
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 10))

torch.rand(1), np.random.rand(), random.random()
"""


def process_state():
    loggers = logging.root, logging.getLogger("the.callers"), logging.getLogger("harness")
    return {
        "folder": Path.cwd(),
        "path": list(sys.path),
        "bytecode": sys.dont_write_bytecode,
        "warnings": list(warnings.filters),
        "kernels": [torch.backends.mkldnn.enabled, torch.backends.cuda.flash_sdp_enabled()],
        "denormal": float(torch.tensor(2e-38) / 100),
        "python": random.getstate(),
        "numpy": np.random.get_state()[1].tolist() + [np.random.get_state()[2]],  # noqa: RUF005
        "torch": torch.get_rng_state().tolist(),
        "threads": torch.get_num_threads(),
        "deterministic": torch.are_deterministic_algorithms_enabled(),
        "anomaly": torch.is_anomaly_enabled(),
        "matmul": torch.get_float32_matmul_precision(),
        "benchmark": torch.backends.cudnn.benchmark,
        "logging": [(e.level, list(e.handlers), list(e.filters), e.disabled) for e in loggers],
        "silenced": logging.root.manager.disable,
    }


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("call", ["run", "check"])
def test_what_the_run_or_a_model_changed_is_put_back(call, fails, tmp_path, monkeypatch):
    (tmp_path / "rude.py").write_text(RUDE_MODEL)
    (tmp_path / "neighbour.py").write_text("")
    if fails:
        (tmp_path / "fail").touch()
    suite = {
        "data": {"use": "digits", "samples": 16},
        "models": {"m": {"use": "python", "factory": f"{tmp_path}/rude.py:build"}},
        "threats": {"t": {"norm": "linf", "eps": 0.1}},
        "attacks": ["fgsm", "art.fgsm"],
    }
    start = partial(harness.run, out="out", progress=False) if call == "run" else harness.check
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(logging.root, "handlers", [logging.FileHandler("log", "w")])
    before = process_state()
    if fails:
        with pytest.raises(harness.InputError, match="no model today"):
            start(suite)
    else:
        start(suite)
    assert process_state() == before
    assert Path("out/summary.csv").exists() == (call == "run" and not fails)
    logging.root.error("still here")
    assert "still here" in Path("log").read_text()


ALLOCATOR = """
import ctypes, json, sys, torch, harness

libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
libc.mallopt(-3, 2**20)  # The caller's choice: a block of 1 MiB or more gets a mapping of its own.

def own_mapping():
    size_word = ctypes.c_size_t.from_address(libc.malloc(2**24) - ctypes.sizeof(ctypes.c_size_t))
    return bool(size_word.value & 2)

before = own_mapping()
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 2))
harness.evaluate(model, torch.rand(8, 1, 4, 4), torch.arange(8) % 2, eps=0.1, attacks=["fgsm"],
                 out=sys.argv[1], progress=False)
print(json.dumps([before, own_mapping()]))
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="reads glibc's block headers")
def test_the_callers_allocator_settings_stay(tmp_path):
    assert json.loads(warm.output_of("-c", ALLOCATOR, tmp_path / "out")) == [True, True]
