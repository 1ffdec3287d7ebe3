import io
import re
import sys
import threading
import time
from unittest.mock import Mock

import pytest
import torch

import toys
from harness.components.progress import Progress, doing, showing_progress


class Log(io.StringIO):
    def wait_for(self, pattern):
        """As a long call would: it does nothing to move the display."""
        patience = time.monotonic() + 20
        while not re.search(pattern, self.getvalue()):
            assert time.monotonic() < patience, self.getvalue()
            time.sleep(0.005)


class Terminal(Log):
    def isatty(self):
        return True


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr("harness.components.progress.SECONDS_BETWEEN_LINES", 0.01)
    monkeypatch.setenv("TERM", "xterm")


def test_lines_come_while_a_model_loads_and_is_checked_and_within_a_unit(run, monkeypatch, quick):
    monkeypatch.setattr(sys, "stderr", log := Log())

    def slow_factory():
        sys.stderr.wait_for("Loading m: 0:00")
        return toys.Through(before=lambda images: sys.stderr.wait_for("Trying m") or images)

    def slow_attack(task):
        task.model(torch.cat([task.images[:1]] * 1234))
        sys.stderr.wait_for(r"Evaluating: 1/\d, .*; slow on m: 1,234 passes")
        return task.images

    suite, threads = toys.suite(["slow"]), threading.enumerate()
    suite["models"]["m"]["factory"] = slow_factory
    results = run(suite, progress=True, plugins=toys.plugin(slow=slow_attack))
    assert results.exit_status == 0 and re.search(r"Evaluating: (\d)/\1, done", log.getvalue())
    assert set(threading.enumerate()) <= set(threads)


def test_a_terminal_shows_names_as_text_and_gets_its_streams_back(monkeypatch, quick):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with showing_progress():
        for _ in Progress(shown=True).track([1], "Evaluating"):
            with doing("pgd on [bold]m[seed=0]"):
                terminal.wait_for(r"(?s)Evaluating: 0/1.*pgd on \[bold\]m\[seed=0\]")
    assert sys.stderr is terminal and "Evaluating: 1/1, done" in terminal.getvalue()


def test_the_time_left_waits_for_each_kind_of_item_and_uses_its_own_pace(monkeypatch):
    now, lines = [0], []
    monkeypatch.setattr("harness.components.progress.time", Mock(monotonic=lambda: now[0]))
    kinds, seconds = ["judge", "judge", "cw", "cw", "judge", "cw"], {"judge": 1, "cw": 600}
    with doing("Evaluating", kinds) as activity:
        for kind in kinds:
            lines.append(str(activity).partition("so far")[2])
            now[0] += seconds[kind]
            activity.advance()
    assert lines == [""] * 3 + [f", about 0:{left} left" for left in ("20:01", "10:01", "10:00")]
