"""Takes what is private out of a run's results, on their way to its files and their readers."""

import itertools
import re
import typing
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import pandas as pd

from harness.records.schemas import WORST_CASE
from harness.reporting.results import Results
from harness.suite.privacy.credentials import masked_urls, secret_name
from harness.suite.privacy.folders import Folders, is_path, split_callable
from harness.suite.privacy.placeholders import PLACEHOLDER, escaped, has_placeholder, texts_in
from harness.suite.privacy.secrets import Secrets

if TYPE_CHECKING:
    from harness.suite.resolved import Suite

# Keys of the record: the suite as reports show it, and what stood for the placeholders that the
# figures cannot be read without.
SHOWN, FILLED_IN = "shown_suite", "filled_in"
# These columns, and keys of the record, repeat what an exception or a plugin said.
ECHOES = {"reason", "failure", "failures", "notes"}
# The keys of a suite whose values are names of its entries.
REFERENCES = {"from", "model", "threat", "attack", "sources", "attacks"}
SWEPT = re.compile(r"\[.+=.*\]$", re.DOTALL)


def to_store(results: Results, suite: "Suite") -> Results:
    """No secret is left in them, and no outside folder but in the record's `suite`."""
    written, speller = suite.as_written(), suite.speller()
    speller.spelt(suite.as_run())
    record = results.record | {"suite": written, FILLED_IN: _filled_in(suite, written)}
    folders = Folders(suite.file.folder, speller.known)
    return _Redaction(record, suite.file.secrets, folders).of(replace(results, record=record))


def to_read(results: Results) -> Results:
    """Stored results whose `suite` has the seed, threats, gates and reports that the run had."""
    if SHOWN not in results.record:
        results = _from_format_1(results)
    record = results.record
    return replace(results, record=record | {"suite": record["suite"] | record[FILLED_IN]})


def to_show(results: Results) -> Results:
    """What a report may see of stored results."""
    record = (readable := to_read(results)).record
    settings = {key: value for key, value in record[FILLED_IN].items() if key != "reports"}
    return replace(readable, record=record | {"suite": record[SHOWN] | settings})


def _from_format_1(results: Results) -> Results:
    """Its record has secrets and absolute paths, and does not say where the suite was."""
    secrets = Secrets()
    suite = secrets.taken_out_of(_with_texts(results.record["suite"], escaped))
    paths = {split_callable(text)[0] for text in texts_in(suite) if is_path(text)}
    record: dict[str, Any] = results.record | {"suite": suite, FILLED_IN: {}}
    folders = Folders(None, {path: path for path in paths})
    return _Redaction(record, secrets, folders).of(replace(results, record=record))


def _filled_in(suite: "Suite", written: dict[str, Any]) -> dict[str, Any]:
    run = suite.as_run()
    filled = {
        key: run[key] for key in ("seed", "threats", "expect") if has_placeholder(written[key])
    }
    if has_placeholder(written["reports"]):
        filled["reports"] = {}
        for name, report in suite.reports.items():
            fields = type(report.options).model_fields.values()
            choices = {report.name, *(c for each in fields for c in _choices(each.annotation))}
            # Numbers, switches and choices give nothing away. Free text stays a placeholder.
            harmless = {
                key: value
                for key, value in run["reports"][name].items()
                if choices.issuperset(texts_in(value)) and not secret_name((key,))
            }
            entry = written["reports"][name]
            filled["reports"][name] = (entry if isinstance(entry, dict) else {}) | harmless
    return filled


def _choices(annotation: Any) -> Iterator[str]:
    for each in typing.get_args(annotation):
        yield from [each] if isinstance(each, str) else _choices(each)


class _Redaction:
    def __init__(self, record: Mapping[str, Any], secrets: Secrets, folders: Folders) -> None:
        self._secrets, self._folders = secrets, folders
        # Tables refer to one another by names, so a name changes everywhere or nowhere.
        self._names = {name: name for name in (WORST_CASE, *(record["data"]["class_names"]))}
        names = [n for block in ("models", "threats", "attacks") for n in record["suite"][block]]
        taken = set(names)
        for name in dict.fromkeys(names):
            numbered = _numbered(self._short_name(name))
            self._names[name] = next(each for each in numbered if each == name or each not in taken)
            taken.add(self._names[name])
        changed = sorted((n for n in self._names if self._names[n] != n), key=len, reverse=True)
        self._changed = re.compile("|".join(map(re.escape, changed)) or "(?!)")
        self._text = cache(self._redacted)

    def _short_name(self, name: str) -> str:
        short = self._folders.in_text(name)
        if not SWEPT.search(name):
            return short
        entry, bracket, label = short.partition("[")
        hidden = self._secrets.hidden(
            label, echo=bool(secret_name(tuple(re.findall(r"([\w.]+)=", label))))
        )
        return entry + bracket + PLACEHOLDER.sub(r"$\g<name>", hidden)

    def of(self, results: Results) -> Results:
        record = {
            key: self._with_new_names(value)
            if key in ("suite", FILLED_IN)
            else self._values(value, key in ECHOES)
            for key, value in results.record.items()
        }
        # No placeholder can stand in a key.
        record["suite"] = _with_keys(record["suite"], masked_urls)
        record[SHOWN] = _with_keys(_with_texts(record["suite"], self._shown), self._shown)
        tables = {name: self._table(table) for name, table in results.tables.items()}
        return replace(results, record=record, tables=tables)

    def _with_new_names(self, values: Any, refers: bool = False) -> Any:
        """A model that is named after its file keeps the path to that file."""
        if isinstance(values, dict):
            return {
                self._key(key, False): self._with_new_names(each, key in REFERENCES)
                for key, each in values.items()
            }
        if isinstance(values, list):
            return [self._with_new_names(each, refers) for each in values]
        is_name = isinstance(values, str) and (refers or SWEPT.search(values))
        return self._names.get(values, values) if is_name else values

    def _shown(self, text: str) -> str:
        return text if self._names.get(text) == text else self._folders.in_value(text)

    def _redacted(self, text: str, echo: bool) -> str:
        if text in self._names and not echo:
            return self._names[text]
        text = self._changed.sub(lambda found: self._names[found[0]], text)
        return self._secrets.hidden(self._folders.in_text(text), echo=echo)

    def _values(self, value: Any, echo: bool) -> Any:
        if isinstance(value, dict):
            return {
                self._key(key, echo): self._values(each, echo or key in ECHOES)
                for key, each in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._values(each, echo) for each in value]
        return self._text(value, echo) if isinstance(value, str) else value

    def _key(self, key: Any, from_plugin: bool) -> Any:
        return self._values(key, False) if from_plugin else self._names.get(key, key)

    def _table(self, table: pd.DataFrame) -> pd.DataFrame:
        changes = {}
        for name in table.select_dtypes(exclude=["number", "bool"]):
            column, echo = table[name], name in ECHOES
            if column.dtype == object:  # Its cells may be lists.
                redacted = [self._values(each, echo) for each in column]
                changes[name] = pd.Series(redacted, column.index, object)
                continue
            cells = (
                column.cat.categories if column.dtype == "category" else column.dropna().unique()
            )
            new = {each: self._values(each, echo) for each in cells}
            if any(old != each for old, each in new.items()):
                changes[name] = column.map(new)
        table = table.copy(deep=False)
        for name, column in changes.items():
            table[name] = column
        return table.rename(columns=self._names)


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}#{n}" for n in itertools.count(2)))


def _with_keys(values: Any, change: Callable[[str], str]) -> Any:
    """Keys that become equal are numbered, so that no entry is lost."""
    if isinstance(values, list):
        return [_with_keys(each, change) for each in values]
    if not isinstance(values, dict):
        return values
    changed: dict[Any, Any] = {}
    for key, each in values.items():
        new = change(key) if isinstance(key, str) else key
        if new != key:
            new = next(name for name in _numbered(new) if not (name in changed or name in values))
        changed[new] = _with_keys(each, change)
    return changed


def _with_texts(values: Any, change: Callable[[str], str]) -> Any:
    if isinstance(values, dict):
        return {key: _with_texts(each, change) for key, each in values.items()}
    if isinstance(values, list):
        return [_with_texts(each, change) for each in values]
    return change(values) if isinstance(values, str) else values
