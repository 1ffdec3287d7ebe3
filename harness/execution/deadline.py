"""Stops a unit that runs past its time limit."""

import ctypes
import signal
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager


class OutOfTime(BaseException):
    """Not an `Exception`, so that an attack's own error handling lets it through."""


def deadline(seconds: float) -> AbstractContextManager[None]:
    if hasattr(signal, "SIGALRM") and threading.current_thread() is threading.main_thread():
        return _alarm(seconds)
    return _timer(seconds)


def interrupt(thread: threading.Thread) -> None:
    """Raises `OutOfTime` in the thread, at its next line of Python."""
    identity = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, ctypes.py_object(OutOfTime))


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """A signal also ends a sleep, or a wait for a lock."""

    def ring(*_: object) -> None:
        raise OutOfTime

    handler = signal.signal(signal.SIGALRM, ring)
    # It rings again each second, in case a bare `except:` swallows it.
    earlier = signal.setitimer(signal.ITIMER_REAL, seconds, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *earlier)
        signal.signal(signal.SIGALRM, handler)


@contextmanager
def _timer(seconds: float) -> Iterator[None]:
    seconds = min(seconds, threading.TIMEOUT_MAX)
    timer = threading.Timer(seconds, interrupt, [threading.current_thread()])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()  # Or it could strike the next unit.
