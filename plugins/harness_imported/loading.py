"""Reports another library's failure to load a model as bad input."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness import InputError, describe


@contextmanager
def loading(what: object, option: str, advice: str = "") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = describe(error).strip().partition("\n")[0].rstrip(".")
        message = f"{what} cannot be loaded: {reason}. {advice}"
        raise InputError(message.strip(), option=option) from error
