"""What a run is doing, always in motion: live in a terminal, and a line now and then in a log."""

import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TypeVar

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.text import Text

from harness.components.streams import accepting_any_text

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 3.0


class Activity:
    """`kinds` has an entry for each item, in order. Items of one kind take about equally long.

    `state` is asked from another thread, for a few words on how far it has come.
    """

    def __init__(self, title: str, kinds: Sequence[Hashable], state: Callable[[], str]) -> None:
        self.title, self.total, self.done = title, len(kinds), 0
        self._kinds, self._state, self._counts = kinds, state, Counter(kinds)
        self._timed: dict[Hashable, tuple[int, float]] = {}
        self._start = self._advanced = time.monotonic()

    def advance(self) -> None:
        kind, now = self._kinds[self.done], time.monotonic()
        count, seconds = self._timed.get(kind, (0, 0))
        self._timed[kind] = count + 1, seconds + now - self._advanced
        self.done, self._advanced = self.done + 1, now

    def _seconds_left(self) -> float:
        """0 until each kind has been timed: one may take thousands of times as long as another."""
        if not self.total or len(self._timed) < len(self._counts):
            return 0
        paces = ((kind, seconds / count) for kind, (count, seconds) in self._timed.items())
        in_all = sum(pace * self._counts[kind] for kind, pace in paces)
        return self._start + in_all - time.monotonic()

    def __str__(self) -> str:
        if self.total and self.done == self.total:
            return f"{self.title}: {self.done}/{self.total}, done"
        parts = [f"{self.done}/{self.total}" * bool(self.total), self._state()]
        parts.append(f"{_clock(time.monotonic() - self._start)} so far")
        if (left := self._seconds_left()) > 0:
            parts.append(f"about {_clock(left)} left")
        return f"{self.title}: {', '.join(filter(None, parts))}"


def _clock(seconds: float) -> timedelta:
    return timedelta(seconds=round(seconds))


class _Display:
    """It has a thread of its own, so that it moves while the run's is in a long call."""

    def __init__(self) -> None:
        self.activities: list[Activity] = []
        # By its file, since a library may redirect `sys.stderr` while it runs.
        self._console = Console(
            file=sys.stderr, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._spinner = Spinner("line")

    def say(self, line: object) -> None:
        self._console.print(str(line))

    @contextmanager
    def moving(self) -> Iterator[None]:
        if self._console.is_interactive:
            with Live(
                console=self._console,
                get_renderable=self._picture,
                transient=True,
                redirect_stdout=sys.stdout.isatty(),
            ):
                yield
            return
        over = threading.Event()
        (ticker := threading.Thread(target=self._log, args=[over], daemon=True)).start()
        try:
            yield
        finally:
            over.set()
            ticker.join()

    def _shown(self) -> list[Activity]:
        """The innermost one, and those around it that count."""
        every = self.activities.copy()
        return [each for each in every if each.total or each is every[-1]]

    def _picture(self) -> Group:
        parts: list[Spinner | Text | ProgressBar] = []
        for each in self._shown():
            self._spinner.text = Text(str(each))
            parts += [Text(str(each)), ProgressBar(each.total, each.done, 40)] * bool(each.total)
            parts += [Text("\n") if each.total else self._spinner]
        return Group(*parts)

    def _log(self, over: threading.Event) -> None:
        with suppress(OSError, ValueError):  # Whoever read the log has gone.
            while not over.wait(SECONDS_BETWEEN_LINES):
                if shown := self._shown():
                    print("; ".join(map(str, shown)), file=self._console.file, flush=True)


_display: ContextVar[_Display | None] = ContextVar("display", default=None)


@contextmanager
def showing_progress(shown: bool = True) -> Iterator[None]:
    """Meanwhile each activity shows on standard error."""
    with ExitStack() as undo:
        if shown and not _display.get():
            undo.enter_context(accepting_any_text(sys.stderr))
            undo.callback(_display.reset, _display.set(display := _Display()))
            undo.enter_context(display.moving())
        yield


@contextmanager
def doing(
    title: str, kinds: Sequence[Hashable] = (), state: Callable[[], str] = str
) -> Iterator[Activity]:
    """An activity that is over in a moment leaves no trace."""
    activities = display.activities if (display := _display.get()) else []
    activities.append(activity := Activity(title, kinds, state))
    try:
        yield activity
    finally:
        activities.remove(activity)


@dataclass(frozen=True)
class Progress:
    shown: bool = False
    subject: str = ""

    def about(self, subject: str) -> "Progress":
        return replace(self, subject=subject)

    def track(
        self, items: Sequence[Item], activity: str, kind: Callable[[Item], Hashable] = type
    ) -> Iterator[Item]:
        """Yields the items, showing how many are done and about how long the rest will take.

        Items of one `kind` are taken to last equally long.
        """
        title = f"{activity} {self.subject}".strip()
        with showing_progress(self.shown), doing(title, [*map(kind, items)]) as counted:
            for item in items:
                yield item
                counted.advance()
            if items and self.shown and (display := _display.get()):
                display.say(counted)
