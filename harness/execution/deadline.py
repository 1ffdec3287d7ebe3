"""Stops a unit that runs past its time limit."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class OutOfTime(BaseException):
    """Not an `Exception`, so that an attack's own error handling lets it through."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"stopped at the time limit of {seconds:g} s for a unit")


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Works where there are alarm signals: on the main thread, and not on Windows."""
    if not hasattr(signal, "SIGALRM") or threading.current_thread() is not threading.main_thread():
        yield
        return

    def ring(*_: object) -> None:
        raise OutOfTime(seconds)

    handler = signal.signal(signal.SIGALRM, ring)
    # It rings again each second, in case a bare `except:` swallows it.
    earlier = signal.setitimer(signal.ITIMER_REAL, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *earlier)
        signal.signal(signal.SIGALRM, handler)
