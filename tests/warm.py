"""Python processes that are forked from one which has imported the libraries, to save seconds.

Each is a real process with the caller's environment. What a process imports, and how Python starts
and ends, cannot be tested here: those tests use `subprocess`.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
from pathlib import Path

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["harness.cli", "harness.runner", "jinja2", "pyarrow.parquet", "pytest", "torchvision"]
)
TESTS = Path(__file__).parent
ONLY_FOR_TESTS = TESTS, TESTS.with_name("benchmarks")


class Python:
    """Like a `subprocess.Popen` of `python -m MODULE …` or `python -c CODE …`, with both pipes."""

    def __init__(self, *words, cwd=".", env=None, preexec_fn=None):
        self._outputs = tempfile.TemporaryDirectory()
        self._files = [Path(self._outputs.name, name) for name in ("stdout", "stderr")]
        setting = Path(cwd).resolve(), env or dict(os.environ), self._files, preexec_fn
        self._process = FORKS.Process(target=_main, args=([*map(str, words)], *setting))
        self._process.daemon = True  # So that one which a failed test left is ended.
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self.returncode is not None, f"it still runs after {timeout} s"
        return self.returncode

    def communicate(self, timeout=None):
        self.wait(timeout)
        return [file.read_text() for file in self._files]


def output_of(*words, **options):
    """What a process printed. It must succeed."""
    process = Python(*words, **options)
    output, errors = process.communicate()
    assert process.returncode == 0, output + errors
    return output


def _main(words, folder, environment, files, preexec_fn):
    gc.freeze()  # A collection would copy every page that the fork shares.
    multiprocessing.current_process().daemon = False  # Or it could start no workers.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, file in enumerate(files, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    usual = [each for each in sys.path if not any(map(Path(each).is_relative_to, ONLY_FOR_TESTS))]
    sys.path[:] = str(folder), *filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep)), *usual
    if preexec_fn:
        preexec_fn()
    flag, program, *arguments = words
    sys.argv = [flag, *arguments]
    if flag == "-m":
        runpy.run_module(program, run_name="__main__", alter_sys=True)
    else:
        exec(program, {"__name__": "__main__"})
