import gc
import importlib
import os
from pathlib import Path

import pytest

import harness

if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core.
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
# Some tests take more threads than there are free cores, where waiting threads must not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
if "HARNESS_TEST_DEVICE" not in os.environ:  # The other tests expect the CPU's results.
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
# With all the libraries loaded, a full collection takes about a second.
gc.set_threshold(20_000, 10, 100)


@pytest.fixture(scope="session", autouse=True)
def session_cache(tmp_path_factory):
    """Tests share one cache, so that a model is trained once, and never touch the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def real_data():
    """The folder with data/ and checkpoints/."""
    folder = os.environ.get("HARNESS_TEST_DATA")
    if not folder or not Path(folder, "checkpoints").is_dir():
        pytest.skip(
            "set HARNESS_TEST_DATA to the folder of real data and checkpoints, "
            "which docs/benchmarks.md describes"
        )
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def imagecorruptions():
    """Its OpenCV needs libraries of the system that a server may lack."""
    try:
        return importlib.import_module("imagecorruptions")
    except ImportError as error:
        pytest.skip(
            f"imagecorruptions does not import ({error}): install the extra `corruptions`, "
            "and run `apt-get install libgl1 libglib2.0-0`, or the like"
        )


@pytest.fixture
def run(tmp_path, caplog):
    """Runs a suite quietly into the test's folder. The page, which is slow, only on request."""

    def run_suite(suite, *, page=False, **keywords):
        with pytest.MonkeyPatch.context() as patch:
            if not page:
                patch.setattr("harness.runner.render", lambda *_: None)
            results = harness.run(suite, **{"out": tmp_path / "out", "progress": False, **keywords})
        assert "The section" not in caplog.text
        return results

    return run_suite


@pytest.fixture
def project(tmp_path, monkeypatch):
    from faulty_project import Project  # Imports torch, so only once the threads are set.

    return Project(tmp_path, monkeypatch)
