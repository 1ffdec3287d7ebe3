"""Progress with time left: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TypeVar

import rich.progress
from rich.console import Console

from harness.components.streams import accepting_any_text

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 10


@dataclass(frozen=True)
class Progress:
    shown: bool = False
    subject: str = ""

    def about(self, subject: str) -> "Progress":
        return replace(self, subject=subject)

    def track(self, items: Sequence[Item], activity: str) -> Iterator[Item]:
        """Yields the items, showing how many are done and about how long the rest will take."""
        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
        title = f"{activity} {self.subject}".strip()
        if not (self.shown and items):
            yield from items
            return
        with accepting_any_text(sys.stderr):
            yield from (_with_bar if console.is_terminal else _with_lines)(items, title, console)


def _with_bar(items: Sequence[Item], title: str, console: Console) -> Iterator[Item]:
    columns = (
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TextColumn("{task.fields[left]}"),
    )
    with rich.progress.Progress(*columns, console=console, refresh_per_second=2) as bar:
        task = bar.add_task(title, total=len(items), left="")
        start = time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            bar.update(task, completed=done, left=_time_left(start, done, len(items)))


def _with_lines(items: Sequence[Item], title: str, console: Console) -> Iterator[Item]:
    start, last_line = time.monotonic(), -float("inf")
    for done, item in enumerate(items, 1):
        yield item
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES or done == len(items):
            last_line = time.monotonic()
            console.print(f"{title}: {done}/{len(items)}, {_time_left(start, done, len(items))}")


def _time_left(start: float, done: int, total: int) -> str:
    if done == total:
        return "done"
    seconds = (time.monotonic() - start) * (total - done) / done
    return f"about {timedelta(seconds=round(seconds))} left"
