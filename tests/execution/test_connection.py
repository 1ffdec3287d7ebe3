import os

import pytest

pytest.importorskip("distributed")

from harness.execution.connection import local_client


def test_a_local_cluster_leaves_the_environment_as_it_was(monkeypatch):
    monkeypatch.setenv("PYTHONHASHSEED", "0")
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    before = dict(os.environ)
    with pytest.raises(KeyError), local_client(1):
        assert os.environ["PYTHONHASHSEED"] != "0" and "MALLOC_TRIM_THRESHOLD_" in os.environ
        raise KeyError
    assert dict(os.environ) == before
