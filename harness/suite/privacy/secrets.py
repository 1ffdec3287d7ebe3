"""A suite's secrets: taken out of its values, and hidden wherever a text repeats them."""

import itertools
import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from harness.records.errors import Key
from harness.suite.privacy.credentials import (
    is_secret_number,
    label_of,
    masked_urls,
    replace_in_text,
    secret_name,
)
from harness.suite.privacy.placeholders import (
    ESCAPED,
    OPENING,
    PLACEHOLDER,
    has_placeholder,
    placeholder,
    texts_in,
)

PREFIX = "HARNESS_"
# A text of this length does not turn up by chance, and a shorter one may be an ordinary word.
DISTINCTIVE = 8
SHORTEST_WORD = 4
# Messages cut long values short, so this much of a secret's start counts as the secret.
TELLING_START = 12


class Secrets:
    def __init__(self) -> None:
        # The secrets that the suite spelt out, by the names of the variables that replace them.
        self.literals: dict[str, str] = {}
        # Each way in which a text may spell a value, and the variable that the value belongs to.
        self._secret: dict[str, str] = {}
        self._private: dict[str, str] = {}

    def taken_out_of(self, suite: Any) -> Any:
        """A copy of the suite with a placeholder for each secret that it spells out."""
        used = {each["name"] for text in texts_in(suite) for each in PLACEHOLDER.finditer(text)}

        def variable_for(name: str, value: str) -> str:
            first = PREFIX + name.upper()
            names = itertools.chain([first], (f"{first}_{n}" for n in itertools.count(2)))
            free = next(n for n in names if self.literals.get(n, n in used or value) == value)
            self.literals[free] = value
            self.add(free, value)
            return free

        def stand_in(name: str, text: str) -> str:
            if not text or has_placeholder(text):
                return text
            return placeholder(variable_for(name, text.replace(ESCAPED, OPENING)))

        def copy(value: Any, key: Key) -> Any:
            if isinstance(value, Mapping):
                return {
                    name: copy(each, (*key, *label_of(name, value, key), str(name)))
                    for name, each in value.items()
                }
            if isinstance(value, list):
                return [
                    copy(each, (*key, *label_of(place, value, key), place))
                    for place, each in enumerate(value)
                ]
            name = secret_name(key)
            if isinstance(value, str):
                text = replace_in_text(stand_in(name, value) if name else value, stand_in)
                return value if text == value else _in_place_of(value, text)
            if name and is_secret_number(name, value):
                return placeholder(f"int:{variable_for(name, str(value))}")
            return value

        return copy(suite, ())

    def add(self, variable: str, value: str, *, secret: bool = True) -> None:
        """A value that is not `secret` is hidden only if it is distinctive."""
        bare = re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())
        for text in (value, bare):
            spellings = {text, repr(text)[1:-1], json.dumps(text)[1:-1]}
            if secret:
                spellings |= {quote(text), quote(text, safe=""), quote_plus(text), unquote(text)}
            for each in spellings:
                if each.strip() and (secret or len(each) >= DISTINCTIVE):
                    (self._secret if secret else self._private).setdefault(each, variable)

    def hidden(self, text: str, *, echo: bool = False) -> str:
        """`echo` is for failures and notes, where even a short word may be a secret repeated."""
        known = self._private | self._secret
        present = sorted((each for each in known if each in text), key=len, reverse=True)
        if patterns := [each for value in present if (each := _pattern(value, known[value], echo))]:
            text = re.sub(
                "|".join([r"\$\{[\w.:]+\}", *patterns]),
                lambda found: placeholder(known[found[0]]) if found[0] in known else found[0],
                text,
            )
        for value, variable in self._secret.items() if echo else ():
            if len(value) > TELLING_START:
                text = _without_start_of(value, text, placeholder(variable))
        return masked_urls(text)

    def hidden_in(self, notes: Any) -> Any:
        """JSON values that a plugin made."""
        if isinstance(notes, dict):
            return {
                self.hidden(key) if isinstance(key, str) else key: self.hidden_in(each)
                for key, each in notes.items()
            }
        if isinstance(notes, list | tuple):
            return list(map(self.hidden_in, notes))
        return self.hidden(notes, echo=True) if isinstance(notes, str) else notes


def _in_place_of(old: str, text: str) -> str:
    """A suite's texts know where they were written."""
    new = type(old)(text)
    if hasattr(old, "__dict__"):
        vars(new).update(vars(old))
    return new


def _pattern(value: str, variable: str, echo: bool) -> str | None:
    literal = re.escape(value)
    if len(value) >= DISTINCTIVE:
        return literal
    unusual = re.search(r"[a-zA-Z]", value) and re.search(r"[^a-zA-Z_ -]", value)
    if len(value) >= SHORTEST_WORD and (echo or unusual):
        return rf"(?<![^\W_]){literal}(?![^\W_])"
    if not echo:
        return None
    word = re.escape(variable.rstrip("_0123456789").rpartition("_")[2])
    announced = rf"(?:(?<=['\"])|(?i:(?<={word}[ =])|(?<={word}: )))"
    return rf"{announced}{literal}(?!\.?\w)|\A{literal}\Z"


def _without_start_of(value: str, text: str, stand_in: str) -> str:
    start, rest = value[:TELLING_START], value[TELLING_START:]
    before, *after = text.split(start)
    for each in after:
        agreeing = itertools.takewhile(bool, map(str.__eq__, each, rest))
        before += stand_in + each[sum(agreeing) :]
    return before
