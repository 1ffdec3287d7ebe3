"""Lets one process or thread at a time change an output folder. A killed one loses the lock."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

LOCK = ".harness-lock"

if sys.platform == "win32":
    from filelock import FileLock

    @contextmanager
    def _holding(path: Path, wait: bool) -> Iterator[None]:
        with FileLock(path, timeout=-1 if wait else 0):
            yield

else:
    import fcntl

    @contextmanager
    def _holding(path: Path, wait: bool) -> Iterator[None]:
        """Unlike `FileLock` here, it leaves no file among the user's."""
        while True:
            with path.open("ab") as file:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                if _is_at(path, file.fileno()):  # Or the last holder deleted it meanwhile.
                    try:
                        yield
                    finally:
                        path.unlink(missing_ok=True)
                    return


def _is_at(path: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except FileNotFoundError:
        return False


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[bool]:
    """Yields whether it has the lock, which a read-only folder or a disk without locks denies."""
    with ExitStack() as stack:
        held = False
        with suppress(OSError):
            stack.enter_context(_holding(folder / LOCK, wait))
            held = True
        yield held
