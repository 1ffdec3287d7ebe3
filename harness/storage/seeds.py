"""Seeds that derive from the suite's seed and the work, never from the order of work."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from harness.storage.fingerprint import digest


def derive_seed(*parts: object) -> int:
    return int(digest(*parts)[:8], 16)


def generator_for(seed: int, device: torch.device) -> torch.Generator:
    # Not `seed` itself, or it would repeat the draws of the seeded global generator.
    return torch.Generator(device).manual_seed(derive_seed(seed, "generator"))


@contextmanager
def generators_restored() -> Iterator[None]:
    """The global generators, which libraries and models draw from."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(gpus):
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators, then restores them."""
    with generators_restored():
        random.seed(seed)
        np.random.seed(seed)
        # Seeding devices that are not in use would cost a tiny unit half of its time.
        in_use = torch.cuda.is_initialized() or torch.backends.mps.is_available()
        (torch.manual_seed if in_use else torch.default_generator.manual_seed)(seed)
        yield
