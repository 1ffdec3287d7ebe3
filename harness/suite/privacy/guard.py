"""Keeps a run's secrets out of what it logs and raises."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from harness.records.errors import InputError, SuiteError, describe
from harness.suite.privacy.secrets import Secrets

_secrets: ContextVar[Secrets] = ContextVar("secrets")


def current_secrets() -> Secrets:
    """Those of the run under way, to which its suite adds. Outside a run there are none yet."""
    return _secrets.get(Secrets())


@contextmanager
def keeping_secrets() -> Iterator[None]:
    """Encloses a whole run, from before its suite is read."""
    secrets, logger = Secrets(), logging.getLogger("harness")

    def hide(record: logging.LogRecord) -> bool:
        record.msg, record.args = secrets.hidden(record.getMessage(), echo=True), ()
        if record.exc_info and (trace := _hidden_trace(record.exc_info[1], secrets)):
            record.exc_info, record.exc_text = None, trace
        return True

    token = _secrets.set(secrets)
    logger.addFilter(hide)
    try:
        yield
    except SuiteError:
        raise  # Each problem was hidden as it was noted.
    except Exception as error:
        if not (trace := _hidden_trace(error, secrets)):
            raise
        # An exception's message cannot be changed in general, so another takes its place.
        kind = InputError if isinstance(error, InputError) else RuntimeError
        harmless = kind(secrets.hidden(describe(error), echo=True))
        harmless.add_note(trace)
        raise harmless from None
    finally:
        logger.removeFilter(hide)
        _secrets.reset(token)


def _hidden_trace(error: BaseException | None, secrets: Secrets) -> str | None:
    """The traceback without secrets, if the error or one of its causes tells any."""
    messages = "".join(traceback.format_exception(error, limit=0))
    if secrets.hidden(messages, echo=True) == messages:
        return None
    return secrets.hidden("".join(traceback.format_exception(error)), echo=True).rstrip()
