"""The key of a model as it is attacked."""

import uuid
from dataclasses import replace

import numpy as np

from harness.models.classifier import Profile
from harness.models.subject import Stack
from harness.records.outcomes import Record
from harness.storage.contents import Contents
from harness.storage.fingerprint import digest
from harness.storage.reads import UNREPEATABLE
from harness.storage.store import Store

# Thread counts and GPU kernels round differently, by far less than this share of the outputs.
SAME_OUTPUTS = 1e-4


def model_key(stack: Stack, profile: Profile, store: Store) -> Contents:
    """What the model holds, what it read in its first passes, and what those showed."""
    unseen = stack.contents.unseen or stack.reads.get(UNREPEATABLE)
    if not profile.repeatable:
        unseen = unseen or "its answers vary in a way that no seed fixes"
    if unseen:
        return replace(stack.contents, digest=uuid.uuid4().hex, unseen=unseen)
    seen = sorted(stack.reads.items()), stack.examples, repr(profile), str(stack.dtype)
    key = digest(stack.contents.digest, *seen)
    return replace(stack.contents, digest=_with_these_outputs(key, profile, store))


def _with_these_outputs(key: str, profile: Profile, store: Store) -> str:
    """A library's hidden state can change a model too, so the same key must give the same outputs.

    They are compared and not hashed, since their last digits vary.
    """
    assert profile.outputs is not None
    tolerance = SAME_OUTPUTS * np.abs(np.nan_to_num(profile.outputs, posinf=0, neginf=0)).max()
    while True:
        if (record := store.load(key)) is None:
            facts = {"key": digest(key, profile.outputs)}
            store.save(key, record := Record({"outputs": profile.outputs}, facts))
        if np.allclose(record.arrays["outputs"], profile.outputs, 0, tolerance, equal_nan=True):
            return str(record.facts["key"])
        key = digest(key, "another variant")
