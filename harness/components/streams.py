"""Output to a stream that lacks some characters, as a pipe on Windows does."""

import codecs
import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

SPELL_OUT = "harness-spell-out"
IN_ASCII = str.maketrans(
    {"∞": "inf", "×": "x", "−": "-", "–": "-", "—": "-", "…": "...", "’": "'", "·": "-"}
    | {"≤": "<=", "≥": ">=", "±": "+-", "→": "->", "ε": "eps", "ρ": "rho", "σ": "sigma"}
    | {"≠": "!=", "²": "^2", "†": "+"}
)


def _spell_out(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    spelled = error.object[error.start : error.end].translate(IN_ASCII)
    return spelled.encode("ascii", "backslashreplace").decode("ascii"), error.end


codecs.register_error(SPELL_OUT, _spell_out)


@contextmanager
def accepting_any_text(*streams: object) -> Iterator[None]:
    """Meanwhile the streams spell out or escape what they cannot encode."""
    with ExitStack() as undo:
        for stream in streams:
            if isinstance(stream, io.TextIOWrapper):
                undo.callback(_restore, stream, stream.errors)
                stream.reconfigure(errors=SPELL_OUT)
        yield


def _restore(stream: io.TextIOWrapper, errors: str | None) -> None:
    with suppress(OSError, ValueError):  # Whoever read it has gone, or it is closed.
        stream.reconfigure(errors=errors)
