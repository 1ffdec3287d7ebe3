"""Fills in a suite's `${NAME}` from the environment."""

import os
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.records.errors import InputError, Key
from harness.suite.privacy.credentials import credentials_in, names_a_secret, secret_name
from harness.suite.privacy.placeholders import ESCAPED, OPENING, PLACEHOLDER
from harness.suite.privacy.secrets import PREFIX, Secrets
from harness.suite.yaml_text import Document, located

_PART = re.compile(rf"{re.escape(ESCAPED)}|{PLACEHOLDER.pattern}|{re.escape(OPENING)}")
_BOOLEAN = "true|false|True|False"
_NOT_TEXT = re.compile(rf"{_BOOLEAN}|null|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?|\[.*\]")
# What these hold is the name of something that the results show anyway.
_NAMING = {"use", "from", "threats", "expect"}


class Environment:
    """`folder` is the suite's. A secret that the suite spelt out counts as a variable too."""

    def __init__(self, secrets: Secrets, folder: Path) -> None:
        self._secrets, self._folder = secrets, folder
        self._variables = ChainMap(secrets.literals, os.environ)

    def problems(self, values: Any, key: Key = ()) -> Iterator[tuple[Key, str]]:
        if isinstance(values, Mapping | list):
            for name, each in values.items() if isinstance(values, Mapping) else enumerate(values):
                yield from self.problems(each, (*key, name))
        else:
            try:
                self.filled(values, key)
            except InputError as error:
                yield key, str(error)

    def filled(self, values: Any, key: Key = ()) -> Any:
        """A copy of `values`, which stand at `key` in the suite."""
        if isinstance(values, Mapping):
            return {name: self.filled(each, (*key, name)) for name, each in values.items()}
        if isinstance(values, list):
            return [self.filled(each, (*key, place)) for place, each in enumerate(values)]
        if not isinstance(values, str) or OPENING not in values:
            return values
        value = self._typed(values, self._text(values), key)
        self._keep_private(values, value, key)
        folders = getattr(values, "folders", ())
        start = PLACEHOLDER.match(values)
        if start and start["name"] not in self._secrets.literals:
            folders = (Path.cwd(), self._folder, *folders)  # As for a path in `--set`.
        return located(value, *folders or (self._folder,))

    def _text(self, written: str) -> str:
        def value(found: re.Match[str]) -> str:
            if found[0] == ESCAPED:
                return OPENING
            if not (name := found["name"]):
                raise InputError(f"expected ${{NAME}}. For a plain {OPENING}, write {ESCAPED}")
            if name not in self._variables:
                what = "the secret that the recorded run had" if name.startswith(PREFIX) else "…"
                raise InputError(
                    f"the environment variable {name} is not set. Set it: export {name}='{what}'"
                )
            return self._variables[name]

        return _PART.sub(value, written)

    def _typed(self, written: str, text: str, key: Key) -> Any:
        """A whole value is read as if it were written there, but a secret stays text."""
        if not (whole := PLACEHOLDER.fullmatch(written)):
            return text
        if whole["kind"] == "int":
            if not re.fullmatch(r"-?\d{1,100}", text):
                raise InputError(f"expected a whole number in the variable {whole['name']}")
            return int(text)
        if whole["name"] in self._secrets.literals:
            return text
        secret = secret_name(key) or names_a_secret(whole["name"])
        if re.fullmatch(_BOOLEAN if secret else _NOT_TEXT, text):
            return Document(text, f"the variable {whole['name']}").values
        return text

    def _keep_private(self, written: str, value: Any, key: Key) -> None:
        in_urls = credentials_in(value) if isinstance(value, str) else []
        for found in PLACEHOLDER.finditer(written):
            name = found["name"]
            text = self._variables[name]
            if secret_name(key) or names_a_secret(name) or text in in_urls:
                if not isinstance(value, bool):
                    self._secrets.add(name, text)
            elif not (_NOT_TEXT.fullmatch(text) or _NAMING & set(key)):
                self._secrets.add(name, text, secret=False)
            for credential in in_urls:
                if credential in text:
                    self._secrets.add(name, credential)
